import { ArrowRightLeft, Ban, type LucideIcon, Pause, Play, RotateCcw, Save } from "lucide-react";
import type { JobAction } from "../api/jobActions";
import { capitalized } from "../format/text";

const LOOKS: Record<JobAction, [LucideIcon, string]> = {
  checkpoint: [Save, "Take a checkpoint now"],
  migrate: [ArrowRightLeft, "Float to another instance"],
  suspend: [Pause, "Take a checkpoint and give up the instance"],
  resume: [Play, "Go on from the last checkpoint"],
  rerun: [RotateCcw, "Submit the same again, as a new job"],
  cancel: [Ban, "Stop for good"],
};

export function ActionButton({
  action,
  disabled,
  onClick,
}: {
  action: JobAction;
  disabled: boolean;
  onClick: () => void;
}) {
  const [Icon, meaning] = LOOKS[action];
  return (
    <button title={meaning} aria-disabled={disabled} onClick={disabled ? undefined : onClick}>
      <Icon /> {capitalized(action)}
    </button>
  );
}
