import type { Helper, JobSpec } from "../../api/types";
import {
  assignmentsOf,
  commandOf,
  commandsOf,
  type Draft,
  hookTimeoutOf,
  linesOf,
  namedLinesOf,
  scriptOf,
  settingsOf,
  tagsOf,
  type TextField,
  wordsOf,
} from "./draft";

export class DraftError extends Error {
  readonly field: keyof Draft;

  constructor(field: keyof Draft, message: string) {
    super(message);
    this.field = field;
  }
}

const SHOWN_AT: Partial<Record<string, TextField>> = { max_cpus: "cpus", max_memory: "memory", image_digest: "image" };

/** Where the form has a field that opcenter names. */
export const formFieldOf = (field: string) => SHOWN_AT[field] ?? field;

function variable(assignment: string): [string, string] {
  const sign = assignment.indexOf("=");
  if (sign < 1) throw new DraftError("env", `“${assignment}” is not of the form NAME=value`);
  return [assignment.slice(0, sign), assignment.slice(sign + 1)];
}

/** A line is `VARIABLE=NAME`, or a name that is the variable's too. */
function secret(line: string): [string, string] {
  const sign = line.indexOf("=");
  // The line is not quoted, since someone may have put the value in it.
  if (sign === 0) throw new DraftError("secrets", "write each as NAME or VARIABLE=NAME");
  return sign < 0 ? [line, line] : [line.slice(0, sign), line.slice(sign + 1)];
}

function helpersOf(draft: Draft): Helper[] {
  const named = (field: "helpers" | "helpers_ready") =>
    namedLinesOf(draft[field]).map((line) => {
      const sign = line.indexOf("=");
      if (sign < 1) throw new DraftError(field, `“${line}” is not of the form NAME=COMMAND`);
      return { name: line.slice(0, sign), command: line.slice(sign + 1) };
    });
  const helpers: Helper[] = named("helpers");
  for (const { name, command } of named("helpers_ready")) {
    const helper = helpers.find((it) => it.name === name);
    if (!helper) throw new DraftError("helpers_ready", `there is no helper ${name}`);
    helper.ready = command;
  }
  return helpers;
}

function oneLine(command: string): string {
  if (/(?<!\\)(\\\\)*\\$/.test(command))
    throw new DraftError("commands", `“${command}” ends with a backslash; each command must be on one line`);
  return command;
}

export function specOf(draft: Draft): JobSpec {
  return {
    // As on the command line, a model alone means one GPU.
    gpus: draft.gpu_model?.trim() ? 1 : undefined,
    // opcenter reads numbers in quotes too, and has the best words for what is not one.
    ...Object.fromEntries(settingsOf(draft)),
    command: commandOf(draft),
    as_root: draft.as_root,
    instance_types: wordsOf(draft.instance_types),
    zones: wordsOf(draft.zones),
    tags: tagsOf(draft),
    env: Object.fromEntries(assignmentsOf(draft).map(variable)),
    secrets: Object.fromEntries(namedLinesOf(draft.secrets).map(secret)),
    mounts: linesOf(draft.mounts),
    inputs: linesOf(draft.inputs),
    outputs: linesOf(draft.outputs),
    files: draft.files.map(({ name, content, executable }) => ({ name, content, executable })),
    rerun: draft.rerun,
    helpers: helpersOf(draft),
    commands: commandsOf(draft).map(oneLine),
    after: wordsOf(draft.after),
    after_any: wordsOf(draft.after_any),
    hooks: {
      prolog: scriptOf(draft.prolog),
      epilog: scriptOf(draft.epilog),
      timeout: hookTimeoutOf(draft),
      on_host: draft.hooks_on_host,
    },
  };
}
