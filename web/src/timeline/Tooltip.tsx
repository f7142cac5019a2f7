import type { JobEvent } from "../api/types";
import { dayAndClock } from "../format/time";
import type { Frame } from "./frame";
import { eventAt } from "./history";
import type { Target } from "./target";
import type { Zoom } from "./useZoom";

const TOOLTIP_WIDTH = 300;

export interface Pointed {
  target: Target;
  x: number;
  rowTop: number;
  /** A target can leave from under the pointer when the view changes, and the browser does not tell of that. */
  view: Zoom["chosen"];
}

export function Tooltip({
  frame,
  pointed: { target, x, rowTop },
  events,
}: {
  frame: Frame;
  pointed: Pointed;
  events: JobEvent[];
}) {
  const event = eventAt(events, target.event);
  const left = Math.max(0, Math.min(x - TOOLTIP_WIDTH / 2, frame.width - TOOLTIP_WIDTH));
  const top = rowTop + frame.rowHeight + 2;
  return (
    <div className="timeline-tooltip" role="tooltip" style={{ left, top, width: TOOLTIP_WIDTH }}>
      <strong>{target.title}</strong>
      {event && <p>{event.message}</p>}
      <p className="muted">
        {event && dayAndClock(event.at)}
        {target.closeUp && " · Click to zoom in"}
      </p>
    </div>
  );
}
