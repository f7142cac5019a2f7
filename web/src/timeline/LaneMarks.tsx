import { type Frame, thinned } from "./frame";
import { contains, type Lane, type Mark } from "./history";
import { MarkSymbol } from "./symbols";
import type { Pointable } from "./target";
import { MARK_NAMES } from "./words";

const SYMBOL_WIDTH = 15;

interface Placed {
  mark: Mark;
  x: number;
  y: number;
  scale: number;
}

function placeMarks(frame: Frame, lane: Lane): Placed[] {
  const roomy = frame.detail === "roomy";
  const scale = roomy ? 1.1 : Math.max(0.5, Math.min(0.9, frame.rowHeight / 18));
  const y = roomy ? -frame.barHeight / 2 - 9 : 0;
  const all = lane.marks
    .filter((mark) => contains(frame.view, mark.at))
    .map((mark) => ({ mark, x: frame.x(mark.at), y, scale }));

  // Checkpoints that crowd each other shrink, or are left out where there is no room above the bar.
  const checkpoints = all.filter(({ mark }) => mark.kind === "checkpoint");
  const crowded = thinned(checkpoints, 9).length < checkpoints.length * 0.6;
  const shrunk = roomy ? thinned(checkpoints, 7).map((placed) => ({ ...placed, scale: 0.6 })) : [];

  // Marks at the lane's end line up beside the bar, where they hide neither each other nor a float.
  const end = frame.x(lane.end);
  const others = all.filter(({ mark }) => mark.kind !== "checkpoint");
  const isAtEnd = ({ mark, x }: Placed) => mark.kind === "exit" || mark.kind === "host_lost" || end - x < SYMBOL_WIDTH;
  const atEnd = others.filter(isAtEnd);
  const last = atEnd.at(-1)?.x ?? 0;
  const first = (end - last < SYMBOL_WIDTH ? end : last) + 3 + (SYMBOL_WIDTH * scale) / 2;

  return [
    ...(crowded ? shrunk : thinned(checkpoints, 4)),
    ...thinned(
      others.filter((placed) => !isAtEnd(placed)),
      2,
    ),
    ...atEnd.map((placed, index) => ({ ...placed, x: first + index * SYMBOL_WIDTH * scale, y: 0 })),
  ];
}

export function LaneMarks({ frame, lane, pointable }: { frame: Frame; lane: Lane; pointable: Pointable }) {
  return placeMarks(frame, lane).map(({ mark, x, y, scale }) => (
    <g
      key={`${mark.kind}-${mark.event}`}
      {...pointable({ title: MARK_NAMES[mark.kind], event: mark.event })}
      className={`target mark-${mark.kind}`}
      transform={`translate(${x} ${y}) scale(${scale})`}
    >
      <circle className="hit-area" r={8} />
      <MarkSymbol kind={mark.kind} />
    </g>
  ));
}
