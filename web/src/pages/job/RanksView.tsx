import { useQueries, useQueryClient, type UseQueryResult } from "@tanstack/react-query";
import { greatest, range } from "d3-array";
import { useEffect, useMemo, useRef } from "react";
import { rankTimelineQuery } from "../../api/queries";
import type { Job, JobEvent, Timeline } from "../../api/types";
import { historyOfRanks } from "../../timeline/history";
import { Card } from "../../ui/Card";
import { TasksTable } from "./array/TasksTable";
import { TaskView, useChosenTask } from "./array/TaskView";
import { CostAndSpec } from "./CostAndSpec";
import { StoryParts } from "./Story";
import { useEvents } from "./useEvents";

function combine(queries: UseQueryResult<Timeline>[]) {
  const timelines = queries.flatMap(({ data }) => data ?? []);
  const missing = queries.find(({ data }) => !data);
  return {
    timelines: missing ? undefined : timelines,
    timeline: missing ?? greatest(queries, (query) => query.dataUpdatedAt),
  };
}

/** A rank's timeline is fetched again after each event of its own, or of the job as a whole. */
function useRankTimelines(job: Job, events: JobEvent[]) {
  const client = useQueryClient();
  const ranks = range(job.spec.nodes ?? 0);
  const seen = useRef(0);
  useEffect(() => {
    const told = new Set(events.slice(seen.current).map((event) => event.task ?? "all"));
    seen.current = events.length;
    for (const rank of ranks.filter((rank) => told.has(rank) || told.has("all"))) {
      const { queryKey } = rankTimelineQuery(job, rank);
      // A first fetch that is still under way may be older than the event.
      void client.cancelQueries({ queryKey }).then(() => client.invalidateQueries({ queryKey }));
    }
  });
  return useQueries({ queries: ranks.map((rank) => rankTimelineQuery(job, rank)), combine });
}

function AllRanks({ job }: { job: Job }) {
  const events = useEvents(job.id);
  const { timelines, timeline } = useRankTimelines(job, events);
  // Not in `combine`, whose result is copied in part: floats would no longer point at their lanes.
  const history = useMemo(() => timelines && historyOfRanks(timelines), [timelines]);
  const ranks = (
    <Card title="Ranks" note="Choose one for its output and usage">
      <TasksTable job={job} state={undefined} />
    </Card>
  );
  return (
    <>
      {timeline && <StoryParts {...{ job, events, history, timeline }} beside={ranks} />}
      <CostAndSpec job={job} />
    </>
  );
}

export function RanksView({ job }: { job: Job }) {
  const [rank, close] = useChosenTask();
  return rank === undefined ? <AllRanks job={job} /> : <TaskView key={rank} job={job} index={rank} onClose={close} />;
}
