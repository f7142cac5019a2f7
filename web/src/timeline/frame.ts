import { type ScaleLinear, scaleLinear } from "d3-scale";
import { type Lane, overlaps, type Period } from "./history";

export const AXIS_HEIGHT = 26;
const NARROW_BELOW = 700;
const LABEL_WIDTH = 168;
const RANK_WIDTH = 58;
const OUTCOME_WIDTH = 184;
/** Room for marks beyond the ends of the axis. */
const [START_ROOM, END_ROOM] = [10, 26];
const OVERHANG = 10;
const TALLEST_ROW = 66;
const MOST_HEIGHT = 420;
/** Rows are kept tall enough for a label until the chart reaches this height. */
const MOST_DENSE_HEIGHT = 780;
const LABELLED_ROW = 13;
const ROOMY_ROW = 44;

/** Where things go in the chart. */
export interface Frame {
  width: number;
  height: number;
  /** The edges of the part that shows time. */
  left: number;
  right: number;
  /** The ends of the axis within that part. */
  range: readonly [number, number];
  /** Labels go above their lanes, and not beside them. */
  narrow: boolean;
  /** `roomy` has two lines of text for a lane, `dense` one, and `bare` none. */
  detail: "roomy" | "dense" | "bare";
  rowHeight: number;
  barHeight: number;
  view: Period;
  x: ScaleLinear<number, number>;
  /** The lanes in view, each with the top of its row. */
  rows: Map<Lane, number>;
  /** From the top of a row to the middle of its bar. */
  barMiddle: number;
}

function rowHeightFor(lanes: number, narrow: boolean) {
  if (narrow) return lanes <= 8 ? TALLEST_ROW + 6 : Math.min(24, MOST_HEIGHT / lanes);
  return Math.min(TALLEST_ROW, Math.max(MOST_HEIGHT / lanes, LABELLED_ROW), MOST_DENSE_HEIGHT / lanes);
}

/** Only lanes in view get a row, so zooming into a long history makes room for detail. */
export function frameFor(lanes: Lane[], view: Period, width: number): Frame {
  const narrow = width < NARROW_BELOW;
  const shown = lanes.filter((lane) => overlaps(lane, view));
  const ranked = lanes[0]?.rank !== undefined;
  // Without their labels, ranks could not be told apart.
  const leastHeight = ranked ? (narrow ? ROOMY_ROW + 12 : LABELLED_ROW) : 0;
  const rowHeight = Math.max(rowHeightFor(shown.length, narrow), leastHeight);
  const roomy = rowHeight >= ROOMY_ROW;
  const [left, right] = narrow ? [0, width] : [LABEL_WIDTH + (ranked ? RANK_WIDTH : 0), width - OUTCOME_WIDTH];
  const range = [left + START_ROOM, right - END_ROOM] as const;
  return {
    width,
    range,
    height: AXIS_HEIGHT + Math.max(shown.length, 1) * rowHeight,
    left,
    right,
    narrow,
    detail: roomy ? "roomy" : !narrow && rowHeight >= LABELLED_ROW ? "dense" : "bare",
    rowHeight,
    barHeight: roomy ? 22 : Math.max(2, Math.min(14, rowHeight * 0.55)),
    barMiddle: roomy ? rowHeight - (narrow ? 18 : rowHeight * 0.42) : rowHeight / 2,
    view,
    x: scaleLinear([view.start, view.end], range),
    rows: new Map(shown.map((lane, index) => [lane, AXIS_HEIGHT + index * rowHeight])),
  };
}

/** A period's place on the axis: cut off just outside the chart, and widened so that it cannot vanish. */
export function place(frame: Frame, period: Period, now: number, leastWidth = 0) {
  const start = Math.max(frame.x(period.start), frame.left - OVERHANG);
  const end = Math.min(frame.x(Math.min(period.end, now)), frame.right + OVERHANG);
  const width = Math.max(end - start, leastWidth);
  return { x: (start + end - width) / 2, width };
}

/** Leaves out marks that would lie on top of a later one. */
export function thinned<T extends { x: number }>(marks: T[], leastGap: number): T[] {
  const kept: T[] = [];
  for (const placed of marks.toReversed()) {
    if (placed.x <= (kept.at(-1)?.x ?? Infinity) - leastGap) kept.push(placed);
  }
  return kept.reverse();
}
