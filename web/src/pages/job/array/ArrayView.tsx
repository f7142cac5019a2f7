import "./array.css";

import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { JOB_STATES } from "../../../api/jobState";
import { gridQuery } from "../../../api/queries";
import type { Job, StateCounts } from "../../../api/types";
import { useFilters } from "../../../hooks/useFilters";
import { Card } from "../../../ui/Card";
import { Loaded } from "../../../ui/Loaded";
import { CostAndSpec } from "../CostAndSpec";
import { EventsCard } from "../EventsCard";
import { Summary } from "../Summary";
import { useEvents } from "../useEvents";
import { Counts } from "./Counts";
import { TaskGrid } from "./TaskGrid";
import { TasksTable } from "./TasksTable";
import { TaskView, useChosenTask } from "./TaskView";

function JobEvents({ id }: { id: string }) {
  const [selected, setSelected] = useState<number>();
  return <EventsCard events={useEvents(id, "none")} selected={selected} onSelect={setSelected} />;
}

export function ArrayView({ job, counts }: { job: Job; counts: StateCounts }) {
  const filters = useFilters();
  const state = filters.choice("state", JOB_STATES);
  const [task, close] = useChosenTask();
  const grid = useQuery(gridQuery(job));

  return (
    <>
      <Summary job={job} />
      <Card title="Tasks">
        <div className="card-body stack task-overview">
          <Counts
            counts={counts}
            value={state}
            onChange={(chosen) => filters.set({ state: chosen, task: undefined })}
          />
          <Loaded query={grid}>
            {({ stretches }) => (
              <TaskGrid
                stretches={stretches}
                chosen={task}
                stressed={state}
                onChoose={(index) => filters.set({ task: String(index) })}
              />
            )}
          </Loaded>
        </div>
        {task === undefined && <TasksTable key={state} job={job} state={state} />}
      </Card>
      {task === undefined ? (
        <CostAndSpec job={job} events={<JobEvents id={job.id} />} />
      ) : (
        <TaskView key={task} job={job} index={task} onClose={close} />
      )}
    </>
  );
}
