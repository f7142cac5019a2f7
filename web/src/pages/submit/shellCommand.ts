import { join, quote } from "shlex";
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
  wordsOf,
} from "./draft";

/** A value that begins with a dash would be taken for another option. */
const option = (name: string, value: string) =>
  `--${name.replaceAll("_", "-")}${value.startsWith("-") ? "=" : " "}${quote(value)}`;

/** The options that name a file get its text as a here-document, so that the command needs nothing else. */
function hereDocuments(draft: Draft) {
  const sources = [
    { name: "commands", from: "- ", text: scriptOf(commandsOf(draft).join("\n")) },
    { name: "prolog", from: "/dev/fd/3 3", text: scriptOf(draft.prolog) },
    { name: "epilog", from: "/dev/fd/4 4", text: scriptOf(draft.epilog) },
  ];
  return sources.flatMap(({ name, from, text }) => {
    if (!text) return [];
    let end = name.toUpperCase();
    while (text.includes(end)) end += "_";
    return { option: `--${name} ${from}<<'${end}'`, document: text + end };
  });
}

/** The `afloat submit` that makes the same job. */
export function shellCommand(draft: Draft): string {
  const documents = hereDocuments(draft);
  const timeout = hookTimeoutOf(draft);
  const options = [
    ...settingsOf(draft).map(([name, value]) => option(name, value)),
    ...(draft.as_root ? ["--as-root"] : []),
    ...(["instance_type", "zone"] as const).flatMap((name) =>
      wordsOf(draft[`${name}s`]).map((word) => option(name, word)),
    ),
    ...tagsOf(draft).map((tag) => option("tag", tag)),
    ...assignmentsOf(draft).map((assignment) => option("env", assignment)),
    ...namedLinesOf(draft.secrets).map((secret) => option("secret", secret)),
    ...(["mount", "input", "output"] as const).flatMap((name) =>
      linesOf(draft[`${name}s`]).map((line) => option(name, line)),
    ),
    ...namedLinesOf(draft.helpers).map((line) => option("helper", line)),
    ...namedLinesOf(draft.helpers_ready).map((line) => option("helper_ready", line)),
    ...draft.files.map((file) => option("file", file.name)),
    ...(draft.rerun ? [] : ["--no-rerun"]),
    ...(["after", "after_any"] as const).flatMap((name) => wordsOf(draft[name]).map((id) => option(name, id))),
    ...(timeout ? [option("hook_timeout", timeout)] : []),
    ...(draft.hooks_on_host ? ["--hooks-on-host"] : []),
    ...documents.map((it) => it.option),
  ];
  const command = commandOf(draft);
  const needsNone = commandsOf(draft).length > 0 || Boolean(draft.image?.trim());
  const program = command.length > 0 ? [`-- ${join(command)}`] : needsNone ? [] : ["-- COMMAND"];
  const line = ["afloat submit", ...options, ...program].join(options.length > 0 ? " \\\n  " : " ");
  return [line, ...documents.map((it) => it.document)].join("\n");
}
