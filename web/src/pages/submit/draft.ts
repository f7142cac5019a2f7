/** The settings that are one word on the command line. Their options are named after them. */
const SETTINGS = [
  "image",
  "image_secret",
  "entrypoint",
  "cpus",
  "memory",
  "shrink_after",
  "disk",
  "gpus",
  "gpu_model",
  "market",
  "architecture",
  "checkpoint_every",
  "store",
  "cooperative",
  "save_timeout",
  "output_limit",
  "process_limit",
  "stop_grace",
  "nodes",
  "array",
  "max_parallel",
  "starts_per_second",
  "retries",
  "pool",
  "priority",
  "publish",
  "idle_suspend",
  "max_price",
  "budget",
  "time_limit",
  "deadline",
  "estimate",
] as const;

export type TextField =
  | (typeof SETTINGS)[number]
  | "instance_types"
  | "zones"
  | "mounts"
  | "inputs"
  | "outputs"
  | "secrets"
  | "helpers"
  | "helpers_ready"
  | "command"
  | "name"
  | "tags"
  | "env"
  | "commands"
  | "after"
  | "after_any"
  | "prolog"
  | "epilog"
  | "hook_timeout";

export interface DraftFile {
  name: string;
  bytes: number;
  /** In base64. */
  content: string;
  executable: boolean;
}

export type Switch = "rerun" | "as_root" | "hooks_on_host";

/** The form as it is typed. What is empty is left to opcenter's defaults. */
export type Draft = Partial<Record<TextField, string> & Record<Switch, boolean>> & {
  files: DraftFile[];
  rerun: boolean;
};

export const EMPTY_DRAFT: Draft = { files: [], rerun: true };

const PLAIN_WORDS = /^(?:[\w./+-]+|-[\w@%+=:,./-]+)(?:[ \t]+[\w@%+=:,./-]+)*$/;
const SHELL_WORDS = new Set([
  ".",
  "cd",
  "command",
  "eval",
  "exec",
  "exit",
  "export",
  "read",
  "set",
  "trap",
  "type",
  "ulimit",
  "umask",
  "wait",
]);

/** Plain words run without a shell, so that opcenter can check the program at once. */
export function commandOf({ command = "" }: Draft): string[] {
  const line = command.trim();
  if (!line) return [];
  const words = line.split(/\s+/);
  return PLAIN_WORDS.test(line) && !SHELL_WORDS.has(words[0] ?? "") ? words : ["/bin/sh", "-c", line];
}

export const tagsOf = ({ tags = "" }: Draft) =>
  tags
    .split(",")
    .map((tag) => tag.trim())
    .filter(Boolean);

/** Each is meant to be `NAME=value`. Spaces in a value count, but not those around a name. */
export const assignmentsOf = ({ env = "" }: Draft) =>
  env
    .split(/\r?\n/)
    .filter((line) => line.trim())
    .map((line) => line.replace(/^\s*(?:export\s+)?([^=]*?)\s*=/, "$1="));

/** As `afloat submit --commands` reads a file: empty lines and comments are left out. */
export const linesOf = (typed = "") =>
  typed
    .split(/[\r\n]/)
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith("#"));

export const commandsOf = ({ commands }: Draft) => linesOf(commands);

/** Lines such as `NAME=COMMAND`, without the spaces around their first sign. */
export const namedLinesOf = (typed = "") => linesOf(typed).map((line) => line.replace(/\s*=\s*/, "="));

export const wordsOf = (typed = "") => typed.split(/[\s,]+/).filter(Boolean);

/** A script as a file would hold it. */
export const scriptOf = (typed = "") => (typed.trim() ? `${typed.trimEnd()}\n` : undefined);

export const hookTimeoutOf = ({ hook_timeout: typed = "" }: Draft) => typed.trim() || undefined;

function settingOf(name: TextField, typed: string): string {
  // An empty field keeps the image's entry point, so none is written as in a shell.
  if (name === "entrypoint" && /^(''|"")$/.test(typed)) return "";
  // The browser's picker gives a local time without its zone.
  if (name === "deadline") return new Date(typed).toISOString().replace(".000Z", "Z");
  return typed;
}

/** The name and the settings that are filled in. */
export const settingsOf = (draft: Draft) =>
  (["name", ...SETTINGS] as const)
    .map((name) => [name, draft[name]?.trim() ?? ""] as const)
    .filter(([, typed]) => typed)
    .map(([name, typed]) => [name, settingOf(name, typed)] as const);
