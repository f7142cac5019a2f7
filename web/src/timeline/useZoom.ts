import { useState } from "react";
import { contains, lengthOf, type Period } from "./history";

const SHORTEST_MS = 100;
/** The share of a period that is shown on each side of it. */
const MARGIN = 0.25;

export interface Zoom {
  whole: Period;
  view: Period;
  /** The view, unless it is the whole, which grows with the job. */
  chosen: Period | undefined;
  show: (period: Period) => void;
  showAround: (period: Period) => void;
  /** A factor above 1 zooms in. The anchor stays where it is on the screen. */
  scale: (factor: number, anchor?: number) => void;
  /** By a share of the view. */
  pan: (share: number) => void;
  centre: (time: number) => void;
  reset: () => void;
}

/** The nearest possible view, or nothing if that is the whole. */
function fit(wanted: Period, whole: Period): Period | undefined {
  const length = Math.max(lengthOf(wanted), SHORTEST_MS);
  if (length >= lengthOf(whole)) return undefined;
  const start = Math.min(Math.max((wanted.start + wanted.end - length) / 2, whole.start), whole.end - length);
  return { start, end: start + length };
}

export function useZoom(whole: Period): Zoom {
  const [chosen, setChosen] = useState<Period>();
  // Wheel events can come faster than renders, so each change starts from the one before.
  const change = (next: (view: Period) => Period) => setChosen((view) => fit(next(view ?? whole), whole));
  const shift = (view: Period, by: number) => ({ start: view.start + by, end: view.end + by });

  return {
    whole,
    chosen,
    view: chosen ?? whole,
    show: (period) => change(() => period),
    showAround: (period) => {
      const margin = Math.max(lengthOf(period) * MARGIN, SHORTEST_MS);
      change(() => ({ start: period.start - margin, end: period.end + margin }));
    },
    scale: (factor, anchor) =>
      change((view) => {
        const at = anchor !== undefined && contains(view, anchor) ? anchor : (view.start + view.end) / 2;
        const possible = Math.min(factor, lengthOf(view) / SHORTEST_MS);
        return { start: at - (at - view.start) / possible, end: at + (view.end - at) / possible };
      }),
    pan: (share) => change((view) => shift(view, lengthOf(view) * share)),
    centre: (time) => change((view) => shift(view, time - (view.start + view.end) / 2)),
    reset: () => setChosen(undefined),
  };
}
