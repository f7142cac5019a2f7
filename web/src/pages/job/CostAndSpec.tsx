import clsx from "clsx";
import type { ReactNode } from "react";
import type { Job } from "../../api/types";
import { CostCard } from "./CostCard";
import { SpecCard } from "./SpecCard";

/** The foot of a page of many tasks. These two belong to the job as a whole. */
export function CostAndSpec({ job, events }: { job: Job; events?: ReactNode }) {
  return (
    <div className="columns">
      <div className={clsx("stack", events && "array-events")}>
        {events}
        <CostCard job={job} />
      </div>
      <div className="stack">
        <SpecCard spec={job.spec} />
      </div>
    </div>
  );
}
