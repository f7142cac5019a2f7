import { Card } from "../../ui/Card";
import { draftControls, type DraftProps } from "./draftControls";
import { FilesField } from "./FilesField";
import { FoldedFields } from "./FoldedFields";

export function DraftFields(props: DraftProps) {
  const { draft, info, errorOf, onChange } = props;
  const { defaults } = info;
  const { input, lines, select, checkbox } = draftControls(props);
  // Such a job may get another store than the usual one, since a shared host takes no volumes.
  const sharesHosts = [draft.array, draft.commands, draft.pool].some((typed) => typed?.trim());
  // It stays while it holds something, so that nothing is submitted unseen.
  const hasRange =
    [draft.cpus, draft.memory].some((typed) => typed?.includes("..")) || draft.shrink_after !== undefined;

  return (
    <div className="stack">
      <Card title="What to run">
        <div className="card-body stack">
          {lines(
            "command",
            "Command",
            "python3 model.py --steps 1000",
            draft.image?.trim()
              ? "Optional. It goes to the image’s entry point; shell syntax goes as /bin/sh -c and the line."
              : "A program and its arguments. Pipes, quotes and other shell syntax work too.",
          )}
          <div className="field-grid">
            {input("name", "Name", undefined, "Optional, and need not be unique")}
            {input("tags", "Tags", "project=atlas, nightly", "With commas between them")}
          </div>
          {lines("env", "Environment", "SEED=7", "One NAME=value on each line")}
          <FilesField files={draft.files} error={errorOf("files")} onChange={(files) => onChange({ files })} />
        </div>
      </Card>
      <Card title="What it needs" note="Afloat rents the cheapest instance that fits">
        <div className="card-body field-grid three">
          {input("cpus", "CPUs", defaults.cpus, "Or a range, such as 2..8")}
          {input("memory", "Memory", defaults.memory, "Or a range, such as 4G..64G")}
          {input("disk", "Disk", defaults.disk)}
          {input("gpus", "GPUs", draft.gpu_model?.trim() ? 1 : defaults.gpus, "NVIDIA, for each task")}
          {input("gpu_model", "GPU model", "The cheapest", "Words of its name, such as A100")}
          {select("market", "Market", defaults.market?.replace("_", "-"), ["spot", "spot-first", "on-demand"])}
          {select("architecture", "Architecture", defaults.architecture, info.architectures)}
          {input("instance_types", "Instance types", "Any", "Such as m5.large, c5.*")}
          {input("zones", "Zones", "Any", "With commas between them")}
          {hasRange && input("shrink_after", "Shrink after", defaults.shrink_after, "This long far below its size")}
        </div>
      </Card>
      <Card title="Checkpoints and limits">
        <div className="card-body stack">
          <div className="field-grid three">
            {input("checkpoint_every", "Checkpoint every", defaults.checkpoint_every, "Such as 90s or 1h, or off")}
            {select("store", "Store", sharesHosts ? undefined : defaults.store, info.stores)}
            {input("stop_grace", "Stop grace", defaults.stop_grace, "From SIGTERM to SIGKILL")}
            {input("output_limit", "Output limit", defaults.output_limit)}
            {input("process_limit", "Process limit", defaults.process_limit)}
          </div>
          {checkbox("rerun", "Start over if the instance is lost before the first checkpoint")}
        </div>
      </Card>
      <FoldedFields {...props} />
    </div>
  );
}
