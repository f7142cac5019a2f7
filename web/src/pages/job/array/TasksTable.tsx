import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { withQuery } from "../../../api/client";
import { hasRanks, taskNounOf } from "../../../api/jobState";
import { tasksQuery } from "../../../api/queries";
import type { Job, JobState, Task } from "../../../api/types";
import { capitalized } from "../../../format/text";
import { useLocalPaging } from "../../../hooks/usePaging";
import { Elapsed } from "../../../ui/Ago";
import { StateBadge } from "../../../ui/Badge";
import { Empty } from "../../../ui/Empty";
import { Paged } from "../../../ui/Paged";
import { Prose } from "../../../ui/Prose";
import { type Column, Table } from "../../../ui/Table";

const COLUMNS: Column<Task>[] = [
  { title: "State", cell: (task) => <StateBadge state={task.state} /> },
  {
    title: "Details",
    kind: "main",
    cell: ({ command, reason, host_id: host }) => (
      <>
        {command && (
          <div>
            <code>{command.slice(0, 200)}</code>
          </div>
        )}
        <div className="muted small">
          <Prose text={reason ?? (host && `On host ${host}.`)} />
        </div>
      </>
    ),
  },
  { title: "Retries", kind: "number", optional: true, cell: (task) => task.retries },
  { title: "Floats", kind: "number", optional: true, cell: (task) => task.floats },
  {
    title: "Time",
    kind: "number",
    optional: true,
    cell: (task) => (task.started_at ? <Elapsed from={task.started_at} to={task.ended_at} /> : "–"),
  },
];

export function TasksTable({ job, state }: { job: Job; state: JobState | undefined }) {
  const paging = useLocalPaging();
  const query = useQuery(tasksQuery(job, { state, cursor: paging.cursor }));
  const noun = taskNounOf(job);
  const columns = hasRanks(job) ? COLUMNS.filter(({ title }) => title !== "Retries") : COLUMNS;
  const link = ({ index }: Task) => (
    <Link className="job-link" to={withQuery("", { state, task: String(index) })} preventScrollReset>
      {capitalized(noun)} {index}
    </Link>
  );
  return (
    <Paged
      query={query}
      paging={paging}
      empty={<Empty title={`No ${paging.cursor ? "further " : ""}${noun} is in this state`} />}
    >
      {(items) => (
        <Table
          label={`List of ${noun}s`}
          columns={[{ title: capitalized(noun), cell: link }, ...columns]}
          rows={items}
          rowKey={(task) => task.index}
        />
      )}
    </Paged>
  );
}
