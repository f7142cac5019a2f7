import { Link } from "react-router";
import { withQuery } from "../../api/client";
import type { Helper, JobSpec } from "../../api/types";
import { money } from "../../format/money";
import { count, plural } from "../../format/numbers";
import { commandLine } from "../../format/text";
import { fullTime } from "../../format/time";
import { Card } from "../../ui/Card";
import { Facts } from "../../ui/Facts";
import { JobLink } from "../../ui/JobName";
import { cpusAskedFor, memoryAskedFor, spaced } from "./sizes";

const MARKETS = { spot: "Spot", spot_first: "Spot first", on_demand: "On-demand" };

const code = (lines: string[] = []) =>
  lines.length > 0 && (
    <div className="spec-code" tabIndex={0}>
      <code>{lines.join("\n")}</code>
    </div>
  );

const pairs = (values: Record<string, string> = {}, sign = "=") =>
  code(Object.entries(values).map(([name, value]) => `${name}${sign}${value}`));

const jobLinks = (ids: string[] = []) =>
  ids.length > 0 && (
    <div className="row">
      {ids.map((id) => (
        <JobLink key={id} id={id} />
      ))}
    </div>
  );

const helperLines = ({ name = "", command = "", ready, ready_timeout: timeout = "" }: Helper) => [
  `${name}=${command}`,
  ...(ready ? [`  ready within ${timeout}: ${ready}`] : []),
];

function withoutCommand({ image, array }: JobSpec) {
  if (!image) return "One for each task";
  // Replies leave out an array's commands, so the two cannot be told apart.
  return array ? "Each task’s own, or the image’s" : "The image’s own";
}

export function SpecCard({ spec }: { spec: JobSpec }) {
  const { prolog, epilog, timeout = "", on_host: onHost } = spec.hooks ?? {};
  return (
    <Card title="Spec">
      <Facts
        facts={{
          Image: spec.image && code([spec.image]),
          Digest: spec.image_digest && code([spec.image_digest]),
          "Registry secret": spec.image_secret && code([spec.image_secret]),
          "Entry point": spec.entrypoint === "" ? "None" : spec.entrypoint && code([spec.entrypoint]),
          Command: spec.command?.length ? code([commandLine(spec.command)]) : withoutCommand(spec),
          "Runs as": spec.as_root && "root",
          Environment: pairs(spec.env),
          "Environment templates": pairs(spec.env_templates),
          Secrets: pairs(spec.secrets),
          Mounts: code(spec.mounts),
          Inputs: code(spec.inputs),
          Outputs: code(spec.outputs),
          "HTTP port": spec.publish,
          "Idle suspend": spec.idle_suspend && `After ${spec.idle_suspend}`,
          Files: code((spec.files ?? []).map((file) => file.name)),
          Links: pairs(spec.links, " → "),
          Nodes: spec.nodes && plural(spec.nodes, "rank"),
          Helpers: code(spec.helpers?.flatMap(helperLines)),
          Array: spec.array && plural(spec.array, "task"),
          "Max parallel": spec.max_parallel && count(spec.max_parallel),
          "Starts per second": spec.starts_per_second,
          Retries: spec.retries === 0 ? undefined : spec.retries,
          Pool: spec.pool && <Link to={withQuery("/hosts", { pool: spec.pool })}>{spec.pool}</Link>,
          Priority: spec.priority === 0 ? undefined : spec.priority,
          "After success of": jobLinks(spec.after),
          "After end of": jobLinks(spec.after_any),
          Prolog: prolog && code([prolog]),
          Epilog: epilog && code([epilog]),
          Hooks: (prolog ?? epilog) && `${onHost ? "On the host" : "In the sandbox"}, for at most ${timeout} each`,
          CPUs: cpusAskedFor(spec),
          GPUs: spec.gpus === 0 ? undefined : spec.gpus,
          "GPU model": spec.gpu_model,
          Memory: memoryAskedFor(spec),
          "Shrink after": (spec.max_cpus ?? spec.max_memory) != null && spec.shrink_after,
          Disk: spaced(spec.disk),
          Market: MARKETS[spec.market ?? "spot"],
          "Max price": spec.max_price && `$${spec.max_price} an hour`,
          Budget: spec.budget && money(spec.budget),
          "Time limit": spec.time_limit,
          Deadline: spec.deadline && fullTime(spec.deadline),
          Estimate: spec.estimate,
          Architecture: spec.architecture,
          "Instance types": code(spec.instance_types),
          Zones: code(spec.zones),
          "Checkpoint every": spec.checkpoint_every,
          Cooperative:
            spec.cooperative && `Saves its own state on ${spec.cooperative}, and is started again after a float`,
          "Time to save": spec.cooperative && spec.save_timeout,
          Store: spec.store,
          "May start over": spec.rerun ? "Yes" : "No",
          "Output limit": spaced(spec.output_limit),
          "Process limit": spec.process_limit && count(spec.process_limit),
          "Stop grace": spec.stop_grace,
        }}
      />
    </Card>
  );
}
