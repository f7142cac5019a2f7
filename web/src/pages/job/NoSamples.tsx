import { hasEnded, nounOf } from "../../api/jobState";
import type { Subject } from "../../api/types";
import { Empty } from "../../ui/Empty";

export const NoSamples = ({ job }: { job: Subject }) => (
  <Empty title="No samples">
    {hasEnded(job)
      ? `The ${nounOf(job)} did not run long enough to be measured.`
      : `They come while the ${nounOf(job)} runs.`}
  </Empty>
);
