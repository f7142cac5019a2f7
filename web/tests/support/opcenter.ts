import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseEnv, promisify } from "node:util";
import { expect } from "@playwright/test";
import type { Job, JobState, Role } from "../../src/api/types";

const BIN = resolve(process.env.AFLOAT_BIN ?? "../target/debug");
export const run = promisify(execFile);

/** A command as root: the program, and its arguments. */
export function asRoot(program: string, ...args: string[]): [string, string[]] {
  return process.getuid?.() === 0 ? [program, args] : ["sudo", ["-n", program, ...args]];
}

/** The `afloat` command, as one user. */
export class Cli {
  readonly env: NodeJS.ProcessEnv;
  readonly url: string;
  readonly token: string;

  constructor(url: string, token: string) {
    this.url = url;
    this.token = token;
    this.env = { ...process.env, AFLOAT_URL: url, AFLOAT_TOKEN: token, PATH: `${BIN}:${process.env.PATH ?? ""}` };
  }

  async run(...args: string[]) {
    return (await run(join(BIN, "afloat"), args, { env: this.env, maxBuffer: Infinity })).stdout.trim();
  }

  submit(script: string, ...options: string[]) {
    return this.run("submit", ...options, "--", "sh", "-c", script);
  }

  async request<T>(path: string, body?: object, method = body ? "POST" : "GET") {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const response = await fetch(this.url + path, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return (await response.json()) as T;
  }

  job(id: string) {
    return this.request<Job>(`/v1/jobs/${id}`);
  }

  async reaches(id: string, state: JobState) {
    await expect.poll(async () => (await this.job(id)).state, { timeout: 180_000 }).toBe(state);
  }

  async addUser(name: string, role: Role) {
    await this.request("/v1/users", { name, role });
    const { secret } = await this.request<{ secret: string }>("/v1/tokens", { user: name, label: "tests" });
    return new Cli(this.url, secret);
  }

  async cancelAll() {
    const { items } = await this.request<{ items: Job[] }>("/v1/jobs?active=true&limit=1000");
    // A job may end by itself meanwhile.
    await Promise.allSettled(items.map(({ id }) => this.run("cancel", id)));
  }
}

/** A real `opcenter local`, in a folder of its own. */
export class Opcenter {
  readonly #folder = mkdtempSync("/var/tmp/afloat-web.");
  readonly #assignments: string[];
  #process: ChildProcess | undefined;

  constructor(config: object = {}, variables: Record<string, string> = {}) {
    this.#assignments = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
    writeFileSync(join(this.#folder, "config.yaml"), JSON.stringify(config));
  }

  get admin() {
    const env = parseEnv(readFileSync(join(this.#folder, "state/env"), "utf8")) as Record<string, string | undefined>;
    return new Cli(env.AFLOAT_URL ?? "", env.AFLOAT_TOKEN ?? "");
  }

  async start() {
    const logPath = join(this.#folder, "log");
    const log = openSync(logPath, "a");
    // The shell notes opcenter's own process id, since sudo cannot pass SIGKILL on.
    const script =
      'echo $$ > "$1/pid"; AWS_EC2_METADATA_DISABLED=true exec "$0" local --dir "$1/state" --config "$1/config.yaml"';
    const child = spawn(
      ...asRoot("env", ...this.#assignments, "sh", "-c", script, join(BIN, "opcenter"), this.#folder),
      {
        stdio: ["ignore", log, log],
      },
    );
    closeSync(log);
    this.#process = child;

    await expect.poll(async () => child.exitCode !== null || this.#isReady(), { timeout: 180_000 }).toBe(true);
    if (child.exitCode !== null) throw new Error(`opcenter did not start:\n${readFileSync(logPath, "utf8")}`);
  }

  /** Only the service dies. Its database, cloud and jobs run on. */
  kill() {
    return this.#signal("KILL");
  }

  async remove() {
    // Only a running opcenter can stop what a killed one has left.
    if (!this.#process) await this.start();
    await this.#signal("TERM");
    await run(...asRoot("rm", "-rf", "--one-file-system", this.#folder));
  }

  async #isReady() {
    if (!existsSync(join(this.#folder, "state/env"))) return false;
    return fetch(`${this.admin.url}/readyz`).then(
      ({ ok }) => ok,
      () => false,
    );
  }

  async #signal(name: string) {
    const child = this.#process;
    this.#process = undefined;
    if (child?.exitCode !== null || child.signalCode !== null) return;
    const pid = readFileSync(join(this.#folder, "pid"), "utf8").trim();
    await Promise.all([once(child, "exit"), run(...asRoot("sh", "-c", `kill -${name} ${pid}`))]);
  }
}
