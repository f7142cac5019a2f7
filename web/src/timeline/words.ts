import { sum } from "d3-array";
import type { MarkKind, SpanKind } from "../api/types";
import { duration, SECOND } from "../format/time";
import type { Tone } from "../ui/Badge";
import { type Float, type Lane, lengthOf, markOf, type Span, spansOf } from "./history";

export const SPAN_NAMES: Record<SpanKind, string> = {
  boot: "Boot",
  run: "Run",
  checkpoint: "Saving",
  restore: "Restore",
  interrupted_restore: "Interrupted restore",
  restart: "Restart",
  interrupted_restart: "Interrupted restart",
  lost_work: "Lost work",
};

export const MARK_NAMES: Record<MarkKind, string> = {
  checkpoint: "Checkpoint",
  notice: "Notice",
  advice: "Early warning",
  host_lost: "Instance lost",
  failure: "Failure",
  exit: "Finished",
};

/** The events that concern all ranks at once, and are drawn across their lanes. */
export const RANK_LINES = [
  { kind: "cut.committed", name: "Cut", className: "line-cut" },
  { kind: "ranks.restarting", name: "All ranks restart", className: "line-restart" },
  { kind: "ranks.rolled_back", name: "All ranks go back", className: "line-rollback" },
];

export const spanLength = (span: Span, now: number) => duration((Math.min(span.end, now) - span.start) / SECOND);

export function floatTitle(float: Float): string {
  const restarts = spansOf(float.to, "restart", "interrupted_restart").length > 0;
  const how =
    float.checkpoint === undefined
      ? "started over"
      : `${restarts ? "restart " : ""}from checkpoint ${float.checkpoint}`;
  const whose = float.to.rank === undefined ? "" : `, of rank ${float.to.rank}`;
  return `Float ${float.number}${whose}: ${how}, after ${duration(lengthOf(float) / SECOND)}`;
}

interface Outcome {
  text: string;
  tone: Tone;
  lostSeconds: number;
}

function present(lane: Lane): [string, Tone] {
  const isIn = (kind: SpanKind) => spansOf(lane, kind).some((span) => span.end === Infinity);
  if (markOf(lane, "notice")) return ["Under notice", "warning"];
  if (isIn("restore")) return ["Restoring", "moving"];
  if (isIn("restart")) return ["Restarting", "moving"];
  if (isIn("run")) return ["Running", "active"];
  return [isIn("boot") ? "Booting" : "Waiting", "neutral"];
}

function past(lane: Lane): [string, Tone] {
  if (markOf(lane, "notice")) return ["Reclaimed", "warning"];
  if (markOf(lane, "host_lost")) return ["Lost without notice", "bad"];
  if (lane.marks.at(-1)?.kind === "failure") return ["Failed", "bad"];
  return ["Released", "neutral"];
}

function stateOf(lane: Lane): [string, Tone] {
  if (markOf(lane, "exit")) return ["Finished", "good"];
  if (spansOf(lane, "interrupted_restore").length > 0) {
    return [markOf(lane, "notice") ? "Reclaimed in mid-restore" : "Restore interrupted", "bad"];
  }
  if (spansOf(lane, "interrupted_restart").length > 0) {
    return [markOf(lane, "notice") ? "Reclaimed in mid-restart" : "Restart interrupted", "bad"];
  }
  return lane.end === Infinity ? present(lane) : past(lane);
}

/** What became of the job on an instance. */
export function outcomeOf(lane: Lane): Outcome {
  const [text, tone] = stateOf(lane);
  return { text, tone, lostSeconds: sum(spansOf(lane, "lost_work"), lengthOf) / SECOND };
}
