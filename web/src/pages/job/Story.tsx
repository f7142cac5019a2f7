import { useQuery, type UseQueryResult } from "@tanstack/react-query";
import { type ReactNode, useMemo, useState } from "react";
import { hasEnded, hasRanks } from "../../api/jobState";
import { timelineQuery } from "../../api/queries";
import type { JobEvent, Subject, Timeline } from "../../api/types";
import { MINUTE, SECOND } from "../../format/time";
import { useNow } from "../../hooks/useNow";
import { contains, eventAt, type History, historyOf } from "../../timeline/history";
import { TimelineCard } from "../../timeline/TimelineCard";
import { useZoom } from "../../timeline/useZoom";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { EventsCard } from "./EventsCard";
import { GpuCard } from "./GpuCard";
import { Summary } from "./Summary";
import { UsageCard } from "./UsageCard";
import { useEvents } from "./useEvents";

interface Props {
  job: Subject;
  events: JobEvent[];
  history: History | undefined;
  /** The query with opcenter's latest word on the time, or one that the history still waits for. */
  timeline: UseQueryResult<Timeline>;
  /** Takes the place of the usage charts. */
  beside?: ReactNode;
}

/** The parts of the job page that share one time axis and one selected event. */
export function StoryParts({ job, events, history, timeline, beside }: Props) {
  const [selectedSeq, setSelectedSeq] = useState<number>();
  const selected = selectedSeq === undefined ? undefined : eventAt(events, selectedSeq);

  const live = !hasEnded(job);
  // A task may have waited for its turn far longer than it ran, and the array goes on after it.
  const own = job.task === undefined ? events : events.filter((event) => event.task != null);
  const start = Date.parse((job.task === undefined ? undefined : own[0]?.at) ?? job.submitted_at);
  const told = timeline.data ? Date.parse(timeline.data.now) : start;
  // A young job's picture moves visibly, and so is redrawn more often.
  const browserNow = useNow(live && (told - start < 2 * MINUTE ? SECOND / 4 : SECOND), Date.now);
  const now = told + (timeline.data ? Math.max(0, browserNow - timeline.dataUpdatedAt) : 0);
  const end = job.ended_at ? Math.max(Date.parse(job.ended_at), Date.parse(own.at(-1)?.at ?? job.ended_at)) : now;
  const zoom = useZoom({ start, end: Math.max(end, start + SECOND / 10) });

  const selectAndReveal = (seq: number) => {
    setSelectedSeq(seq);
    const time = Date.parse(eventAt(events, seq)?.at ?? "");
    if (!Number.isNaN(time) && !contains(zoom.view, time)) zoom.centre(time);
  };

  return (
    <>
      <Summary job={job} history={history} />
      {history ? (
        <TimelineCard {...{ history, zoom, live, events, selected }} onSelect={setSelectedSeq} />
      ) : (
        <Card title="Timeline">
          <Loaded query={timeline}>{() => null}</Loaded>
        </Card>
      )}
      <div className="columns">
        <EventsCard events={events} selected={selectedSeq} onSelect={selectAndReveal} namesRanks={Boolean(job.tasks)} />
        {beside ?? <UsageCard job={job} zoom={zoom} />}
      </div>
      {!beside && Boolean(job.spec.gpus) && <GpuCard job={job} zoom={zoom} />}
    </>
  );
}

/** Of a plain job, or of one task or rank. */
export function Story({ job }: { job: Subject }) {
  const timeline = useQuery(timelineQuery(job));
  const rank = hasRanks(job) ? job.task : undefined;
  const history = useMemo(() => timeline.data && historyOf(timeline.data, rank), [timeline.data, rank]);
  const events = useEvents(job.id, job.task);
  return <StoryParts {...{ job, events, history, timeline }} />;
}
