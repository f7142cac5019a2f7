import type { JobEvent } from "../api/types";
import { AXIS_HEIGHT, type Frame, thinned } from "./frame";
import { contains } from "./history";
import type { Pointable } from "./target";
import { RANK_LINES } from "./words";

const LEAST_GAP = 8;

/** Cuts and rollbacks, each a line across the lanes of all ranks. */
export function RankLines({ frame, events, pointable }: { frame: Frame; events: JobEvent[]; pointable: Pointable }) {
  return RANK_LINES.flatMap(({ kind, name, className }) => {
    const placed = events
      .filter((event) => event.kind === kind && contains(frame.view, Date.parse(event.at)))
      .map(({ seq, at }) => ({ seq, x: frame.x(Date.parse(at)) }));
    return thinned(placed, LEAST_GAP).map(({ seq, x }) => (
      <g key={seq} className="target" {...pointable({ title: name, event: seq })}>
        <rect
          className="hit-area"
          x={x - LEAST_GAP / 2}
          y={AXIS_HEIGHT}
          width={LEAST_GAP}
          height={frame.height - AXIS_HEIGHT}
        />
        <line className={className} x1={x} x2={x} y1={AXIS_HEIGHT} y2={frame.height} />
      </g>
    ));
  });
}
