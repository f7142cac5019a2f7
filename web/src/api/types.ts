import type { components } from "./schema";

type Schemas = components["schemas"];

export type Checkpoint = Schemas["Checkpoint"];
export type Cost = Schemas["Cost"];
export type CostRow = Schemas["CostRow"];
export type Helper = Schemas["Helper"];
export type Host = Schemas["HostSummary"];
export type HostPool = Schemas["HostPool"];
export type Job = Schemas["Job"];
export type JobEvent = Schemas["Event"];
export type JobSpec = Schemas["JobSpec"];
export type JobState = Schemas["JobState"];
export type MarkKind = Schemas["MarkKind"];
export type Overview = Schemas["Overview"];
export type PoolSpec = Schemas["PoolSpec"];
export type Problem = Schemas["Problem"];
export type Role = Schemas["Role"];
export type SaveSignal = Schemas["SaveSignal"];
export type ServiceInfo = Schemas["ServiceInfo"];
export type SpanKind = Schemas["SpanKind"];
export type Stretch = Schemas["Stretch"];
export type Task = Schemas["TaskSummary"];
export type Timeline = Schemas["Timeline"];
export type Token = Schemas["Token"];
export type UsagePoint = Schemas["UsagePoint"];
export type User = Schemas["User"];

/** A job, or with `task`, an array or a multi-node job as one of its tasks sees it. */
export type Subject = Job & { task?: number };
export type StateCounts = Partial<Record<JobState, number>>;
export type Grouping = "job" | "user" | "tag" | "day";
export type Stream = "stdout" | "stderr";
