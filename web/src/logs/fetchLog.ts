import { api, throwIfFailed } from "../api/client";
import type { Stream } from "../api/types";

export interface LogSource {
  job: string;
  task?: number;
  stream: Stream;
  /** The output that rollbacks have cut, in place of the log itself. */
  superseded: boolean;
}

interface LogRequest {
  offset: number;
  limit: number;
  generation?: number;
  wait?: boolean;
}

export interface LogReply {
  bytes: Uint8Array;
  offset: number;
  generation: number;
  length: number;
  /** Nothing follows these bytes, now or later. */
  complete: boolean;
}

export type FetchLog = (request: LogRequest, signal: AbortSignal) => Promise<LogReply>;

export const fetchLogFrom =
  ({ job, task, stream, superseded }: LogSource): FetchLog =>
  async (request, signal) => {
    const query = { ...request, task, stream, superseded, wait: request.wait && !superseded };
    const reply = await api.GET("/v1/jobs/{id}/logs", {
      params: { path: { id: job }, query },
      parseAs: "arrayBuffer",
      signal,
    });
    throwIfFailed(reply);
    const header = (name: string) => reply.response.headers.get(`afloat-log-${name}`);
    const bytes = new Uint8Array(reply.data ?? new ArrayBuffer(0));
    const offset = Number(header("offset"));
    return {
      bytes,
      offset,
      generation: Number(header("generation")),
      // Superseded output has no known length, and is read from its start.
      length: superseded ? offset + bytes.length : Number(header("length")),
      complete: header("more") !== "true" && (superseded || header("final") === "true"),
    };
  };
