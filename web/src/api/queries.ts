import { keepPreviousData, queryOptions } from "@tanstack/react-query";
import { api, body, isRefusal } from "./client";
import { hasEnded } from "./jobState";
import type { paths } from "./schema";
import type { Job, Subject } from "./types";

type QueryOf<Path extends keyof paths> = paths[Path] extends { get: { parameters: { query?: infer Query } } }
  ? NonNullable<Query>
  : never;

const LIVE_MS = 2000;
const SLOW_MS = 10_000;
const PAGE_SIZE = 50;

export const meQuery = queryOptions({
  queryKey: ["me"],
  queryFn: () => body(api.GET("/v1/me")),
  refetchInterval: SLOW_MS,
  staleTime: SLOW_MS,
});

export const infoQuery = queryOptions({
  queryKey: ["info"],
  queryFn: () => body(api.GET("/v1/info")),
  staleTime: Infinity,
});

export const overviewQuery = queryOptions({
  queryKey: ["overview"],
  queryFn: () => body(api.GET("/v1/overview")),
  refetchInterval: 2 * LIVE_MS,
});

export const jobsQuery = (query: QueryOf<"/v1/jobs">) =>
  queryOptions({
    queryKey: ["jobs", query],
    queryFn: ({ signal }) => body(api.GET("/v1/jobs", { params: { query: { ...query, limit: PAGE_SIZE } }, signal })),
    refetchInterval: LIVE_MS,
    placeholderData: keepPreviousData,
  });

export const hostsQuery = (query: QueryOf<"/v1/hosts">) =>
  queryOptions({
    queryKey: ["hosts", query],
    queryFn: () => body(api.GET("/v1/hosts", { params: { query: { ...query, limit: PAGE_SIZE } } })),
    refetchInterval: LIVE_MS,
    placeholderData: keepPreviousData,
  });

export const poolsQuery = (cursor: string | undefined, limit = PAGE_SIZE) =>
  queryOptions({
    queryKey: ["pools", cursor, limit],
    queryFn: () => body(api.GET("/v1/pools", { params: { query: { cursor, limit } } })),
    refetchInterval: LIVE_MS,
  });

export const costQuery = (query: QueryOf<"/v1/cost">) =>
  queryOptions({
    queryKey: ["cost", query],
    queryFn: () => body(api.GET("/v1/cost", { params: { query: { limit: PAGE_SIZE, ...query } } })),
    refetchInterval: SLOW_MS,
  });

export const dailyCostQuery = (scope: QueryOf<"/v1/cost">) => costQuery({ ...scope, by: "day", limit: 1000 });

export const usersQuery = (cursor: string | undefined) =>
  queryOptions({
    queryKey: ["users", cursor],
    queryFn: () => body(api.GET("/v1/users", { params: { query: { cursor, limit: PAGE_SIZE } } })),
  });

export const tokensQuery = (cursor: string | undefined) =>
  queryOptions({
    queryKey: ["tokens", cursor],
    queryFn: () => body(api.GET("/v1/tokens", { params: { query: { cursor, limit: PAGE_SIZE } } })),
  });

export const secretsQuery = (cursor: string | undefined) =>
  queryOptions({
    queryKey: ["secrets", cursor],
    queryFn: () => body(api.GET("/v1/secrets", { params: { query: { cursor, limit: PAGE_SIZE } } })),
  });

/** Each of a job's events makes everything under this key stale. */
export const jobKey = (id: string) => ["job", id];

const liveUntilEnded = ({ data, error }: { data: Pick<Job, "state"> | undefined; error: unknown }) =>
  isRefusal(error) || (data && hasEnded(data)) ? false : LIVE_MS;

export const jobQuery = (id: string) =>
  queryOptions({
    queryKey: jobKey(id),
    queryFn: () => body(api.GET("/v1/jobs/{id}", { params: { path: { id } } })),
    refetchInterval: ({ state }) => liveUntilEnded(state),
  });

export const gridQuery = (job: Job) =>
  queryOptions({
    queryKey: [...jobKey(job.id), "grid"],
    queryFn: () => body(api.GET("/v1/jobs/{id}/grid", { params: { path: { id: job.id } } })),
    refetchInterval: hasEnded(job) ? false : LIVE_MS,
  });

export const tasksQuery = (job: Job, query: QueryOf<"/v1/jobs/{id}/tasks">) =>
  queryOptions({
    queryKey: [...jobKey(job.id), "tasks", query],
    queryFn: () =>
      body(api.GET("/v1/jobs/{id}/tasks", { params: { path: { id: job.id }, query: { ...query, limit: 10 } } })),
    refetchInterval: hasEnded(job) ? false : LIVE_MS,
    placeholderData: keepPreviousData,
  });

export const taskQuery = (id: string, number: number) =>
  queryOptions({
    queryKey: [...jobKey(id), "task", number],
    queryFn: () => body(api.GET("/v1/jobs/{id}/tasks/{number}", { params: { path: { id, number } } })),
    refetchInterval: ({ state }) => liveUntilEnded(state),
  });

export const timelineQuery = ({ id, task }: Subject) =>
  queryOptions({
    queryKey: [...jobKey(id), "timeline", task],
    queryFn: () => body(api.GET("/v1/jobs/{id}/timeline", { params: { path: { id }, query: { task } } })),
    refetchInterval: ({ state }) => (state.error ? LIVE_MS : false),
  });

/** Not under `jobKey`, or each event of any rank would have the timelines of all be fetched again. */
export const rankTimelineQuery = (job: Job, rank: number) =>
  queryOptions({ ...timelineQuery({ ...job, task: rank }), queryKey: ["rank-timeline", job.id, rank] });

export const usageQuery = (id: string, query: QueryOf<"/v1/jobs/{id}/usage">, live: boolean) =>
  queryOptions({
    queryKey: [...jobKey(id), "usage", query],
    queryFn: () => body(api.GET("/v1/jobs/{id}/usage", { params: { path: { id }, query } })),
    refetchInterval: live ? LIVE_MS : false,
    placeholderData: keepPreviousData,
  });

export const checkpointsQuery = ({ id, task }: Subject, cursor: string | undefined) =>
  queryOptions({
    queryKey: [...jobKey(id), "checkpoints", task, cursor],
    queryFn: () =>
      body(api.GET("/v1/jobs/{id}/checkpoints", { params: { path: { id }, query: { task, cursor, limit: 8 } } })),
    placeholderData: keepPreviousData,
  });
