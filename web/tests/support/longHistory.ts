import type { Page } from "@playwright/test";
import type { Job, JobEvent, Timeline, UsagePoint } from "../../src/api/types";
import { DAY, MINUTE, SECOND } from "../../src/format/time";

type Lane = Timeline["lanes"][number];

export const FLOATS = 50;
const CHECKPOINT_EVERY = 4.7 * MINUTE;
const TYPES = ["r6i.16xlarge", "r5.16xlarge", "r6a.16xlarge"];
const ZONES = ["us-east-1a", "us-east-1b", "us-east-1d", "us-east-1f"];

const iso = (time: number) => new Date(time).toISOString();

const losesWork = (lane: number) => lane % 12 === 7;
const isInterrupted = (lane: number) => lane % 12 === 3;

/** A job of ten days, with fifty floats and 3,000 checkpoints, that is still running. */
function longHistory(now: number) {
  const start = now - 10 * DAY;
  const events: JobEvent[] = [];
  const timeline: Timeline = { now: iso(now), lanes: [], floats: [] };
  const points: UsagePoint[] = [];
  const tell = (at: number, kind: string, message: string, severity: JobEvent["severity"] = "info") =>
    events.push({ seq: events.length + 1, at: iso(at), kind, message, severity, data: {} });

  tell(start, "job.submitted", "The job was accepted.");
  let [leftAt, checkpoint] = [start + 40 * SECOND, 0];
  for (let index = 0; index <= FLOATS; index++) {
    const host = `h-${((index + 11) * 7919 ** 3).toString(32).padStart(12, "k")}`;
    const [launched, ready] = [leftAt - 35 * SECOND, leftAt + 3 * SECOND];
    const lane: Lane = {
      host_id: host,
      instance_type: TYPES[index % 3] ?? "",
      zone: ZONES[index % 4] ?? "",
      start: iso(launched),
      spans: [],
      marks: [],
    };
    const span = (kind: Lane["spans"][number]["kind"], from: number, to: number | undefined, event: number) =>
      lane.spans.push({ kind, start: iso(from), end: to === undefined ? null : iso(to), event });
    const mark = (kind: Lane["marks"][number]["kind"], at: number, event: number) =>
      lane.marks.push({ kind, at: iso(at), event });
    const notice = (at: number) =>
      mark("notice", at, tell(at, "notice.received", `Host ${host} got an interruption notice.`, "warning"));

    span("boot", launched, ready, tell(launched, "host.launched", `Host ${host} is booting.`));
    const before = timeline.lanes.at(-1);
    timeline.lanes.push(lane);
    const began = before
      ? tell(ready, "restore.started", `Restoring checkpoint ${checkpoint} on host ${host}.`)
      : tell(ready, "task.started", `The job is running on host ${host}.`);
    if (before)
      timeline.floats.push({
        from: before.host_id,
        to: host,
        left_at: iso(leftAt),
        arrived_at: iso(ready),
        checkpoint,
        event: began,
      });

    if (isInterrupted(index)) {
      leftAt = ready + 9 * SECOND;
      notice(leftAt - SECOND);
      span(
        "interrupted_restore",
        ready,
        leftAt,
        tell(leftAt, "restore.interrupted", `Host ${host} got a notice while it restored.`, "warning"),
      );
      lane.end = iso(leftAt + SECOND);
      continue;
    }

    const isLast = index === FLOATS;
    leftAt = isLast ? now : start + ((index + 1 + 0.35 * Math.sin(index * 2)) / (FLOATS + 1)) * 10 * DAY;
    if (before) span("restore", ready, ready + 14 * SECOND, began);
    span("run", ready + SECOND, isLast ? undefined : leftAt, began);
    let saved = ready;
    while (saved + CHECKPOINT_EVERY + MINUTE < leftAt) {
      saved += CHECKPOINT_EVERY;
      const event = tell(saved, "checkpoint.committed", `Checkpoint ${++checkpoint} is stored.`);
      span("checkpoint", saved - 8 * SECOND, saved, event);
      mark("checkpoint", saved, event);
      const memory = (180 + (200 * (saved - start)) / (10 * DAY) + 20 * Math.sin(checkpoint / 40)) * 2 ** 30;
      if (checkpoint % 6 === 0)
        points.push({
          at: iso(saved),
          generation: index,
          cpus: 55 + 6 * Math.sin(checkpoint / 25),
          memory_bytes: memory,
        });
    }
    if (isLast) break;

    lane.end = iso(leftAt + 2 * SECOND);
    if (losesWork(index)) {
      mark("host_lost", leftAt, tell(leftAt, "host.lost", `Host ${host} is gone.`, "warning"));
      span(
        "lost_work",
        saved,
        leftAt,
        tell(leftAt, "work.lost", "The job goes back to its last checkpoint.", "warning"),
      );
    } else {
      notice(leftAt - 40 * SECOND);
    }
  }
  return { start, events, timeline, points };
}

/** Answers for a job that would take ten days to make, with a real job as the pattern. Returns its page. */
export async function serveLongJob(page: Page, pattern: Job) {
  const now = Date.now();
  const { start, events, timeline, points } = longHistory(now);
  const job: Job = {
    ...pattern,
    name: "genome-assembly",
    state: "running",
    intent: "run",
    reason: null,
    host_id: timeline.lanes.at(-1)?.host_id,
    submitted_at: iso(start),
    ended_at: null,
    floats: FLOATS,
    lost_work_seconds: 760,
    size: { cpus: 64, memory: "512GiB" },
    spec: { ...pattern.spec, cpus: 64, memory: "512GiB" },
    cost: {
      instance_seconds: 866_000,
      instance_usd: 312.4,
      storage_gib_hours: 620_000,
      storage_usd: 68.1,
      total_usd: 380.5,
      undisturbed_seconds: 862_000,
      on_demand_usd: 1065.4,
      unpriced_jobs: 0,
      saved_usd: 684.9,
    },
  };
  const path = `/v1/jobs/${job.id}`;
  await page.route(`**${path}`, (route) => route.fulfill({ json: job }));
  await page.route(`**${path}/timeline`, (route) => route.fulfill({ json: timeline }));
  await page.route(`**${path}/usage*`, (route) =>
    route.fulfill({ json: { points, peak_cpus: 61, peak_memory_bytes: 400 * 2 ** 30 } }),
  );
  await page.route(`**${path}/events/stream*`, (route) => {
    const after = Number(new URL(route.request().url()).searchParams.get("after"));
    const body = events
      .slice(after)
      .map((event) => `data: ${JSON.stringify(event)}\n\n`)
      .join("");
    return route.fulfill({ contentType: "text/event-stream", body });
  });
  return { address: `/jobs/${job.id}`, events };
}
