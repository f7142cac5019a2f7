import { useQuery } from "@tanstack/react-query";
import { hasEnded } from "../../api/jobState";
import { usageQuery } from "../../api/queries";
import type { Subject } from "../../api/types";
import { MINUTE } from "../../format/time";
import { useDebounced } from "../../hooks/useDebounced";
import type { Zoom } from "../../timeline/useZoom";

/** Over the same stretch of time as the timeline. */
export function useUsage(job: Subject, zoom: Zoom) {
  const chosen = useDebounced(zoom.chosen);
  // A little more than the view is fetched, so that the lines reach its edges.
  const period = chosen && {
    since: new Date(chosen.start - MINUTE).toISOString(),
    until: new Date(chosen.end + MINUTE).toISOString(),
  };
  return useQuery(usageQuery(job.id, { ...period, task: job.task }, !hasEnded(job)));
}
