import { plural } from "../format/numbers";
import { Dialog } from "./Dialog";

export function ConfirmCancel({
  jobs,
  noun = "job",
  onConfirm,
  onClose,
}: {
  jobs: number;
  noun?: string;
  onConfirm: () => void;
  onClose: () => void;
}) {
  const what = jobs === 1 ? `the ${noun}` : plural(jobs, noun);
  const run = () => {
    onConfirm();
    onClose();
  };
  return (
    <Dialog
      title={`Cancel ${what}?`}
      closeLabel="Go back"
      onClose={onClose}
      confirm={{ label: `Cancel ${what}`, danger: true, run }}
    >
      <p>A cancelled {noun} stops for good, and its files and checkpoints are deleted. Its output is kept.</p>
    </Dialog>
  );
}
