import { Link } from "react-router";
import { withQuery } from "../../api/client";
import type { Host } from "../../api/types";
import { money } from "../../format/money";
import { parseSize, plural, size } from "../../format/numbers";
import { capitalized, gpusInWords, sentence } from "../../format/text";
import { duration, SECOND } from "../../format/time";
import { useNow } from "../../hooks/useNow";
import { useMe } from "../../shell/session";
import { Ago, Elapsed } from "../../ui/Ago";
import { Badge } from "../../ui/Badge";
import { JobLink } from "../../ui/JobName";
import { type Column, Table } from "../../ui/Table";
import { twoLines } from "../../ui/twoLines";
import { CordonActions } from "./CordonActions";

const TONES = {
  requested: "moving",
  booting: "moving",
  ready: "active",
  terminating: "neutral",
  gone: "neutral",
} as const;

function Countdown({ to }: { to: string }) {
  return <Badge tone="warning">Goes in {duration(Math.ceil((Date.parse(to) - useNow()) / SECOND))}</Badge>;
}

function HostBadge({ host }: { host: Host }) {
  if (host.state === "gone" && host.interrupted) return <Badge tone="warning">Reclaimed</Badge>;
  if (host.state !== "gone" && host.reclaim_at) return <Countdown to={host.reclaim_at} />;
  if (host.cordon && host.state !== "gone" && host.state !== "terminating") {
    const { drain, by } = host.cordon;
    return <Badge tone="warning">{drain ? "Draining" : by ? "Cordoned" : "Set aside"}</Badge>;
  }
  return <Badge tone={TONES[host.state]}>{capitalized(host.state)}</Badge>;
}

/** Until its agent has found the devices, only the cloud's word is known. */
function Gpus({ host }: { host: Host }) {
  const [found] = host.gpu_devices;
  const memory = size(parseSize(found?.memory ?? host.gpu_memory));
  return (
    <div title={host.gpu_devices.map((gpu) => gpu.uuid).join("\n")}>
      {twoLines(
        gpusInWords(host.gpus, found?.model ?? host.gpu_model),
        `${memory}${host.gpus > 1 ? " each" : ""}${found ? `, driver ${found.driver}` : ""}`,
      )}
    </div>
  );
}

const COLUMNS: Column<Host>[] = [
  {
    title: "Host",
    kind: "main",
    cell: (host) => (
      <>
        <div className="mono">{host.id}</div>
        <div className="small muted">
          {host.job_id && (
            <>
              for <JobLink id={host.job_id} />
            </>
          )}
          {host.pool && (
            <>
              in pool{" "}
              <Link className="job-link" to={withQuery("/hosts", { pool: host.pool })}>
                {host.pool}
              </Link>
            </>
          )}
        </div>
        {host.cordon && host.state !== "gone" && (
          <div className="small wrap tone-warning">{sentence(host.cordon.cause)}</div>
        )}
      </>
    ),
  },
  { title: "State", cell: (host) => <HostBadge host={host} /> },
  { title: "Tasks", kind: "number", optional: true, cell: (host) => host.tasks },
  {
    title: "Type",
    cell: (host) =>
      host.joined ? twoLines("Joined machine", host.instance_id) : twoLines(host.instance_type, host.zone),
  },
  {
    title: "Size",
    optional: true,
    cell: (host) => (
      <>
        {twoLines(`${plural(host.cpus, "CPU")}, ${size(parseSize(host.memory))}`, host.architecture)}
        {host.gpus > 0 && <Gpus host={host} />}
      </>
    ),
  },
  {
    title: "Instance",
    optional: true,
    cell: (host) =>
      twoLines(host.joined ? "–" : (host.instance_id ?? "–"), host.agent_version && `Agent ${host.agent_version}`),
  },
  {
    title: "Price an hour",
    kind: "number",
    optional: true,
    cell: (host) =>
      host.joined ? "–" : twoLines(money(host.usd_per_hour), host.market === "spot" ? "Spot" : "On-demand"),
  },
  {
    title: "Time",
    kind: "number",
    optional: true,
    cell: (host) => <Elapsed from={host.requested_at} to={host.ended_at} />,
  },
  {
    title: "Last heard",
    kind: "number",
    optional: true,
    cell: (host) => (host.last_heartbeat ? <Ago time={host.last_heartbeat} /> : "–"),
  },
];

export function HostsTable({ hosts }: { hosts: Host[] }) {
  const { isAdmin } = useMe();
  return (
    <Table
      label="Hosts"
      columns={[
        ...COLUMNS,
        isAdmin && { title: "Actions", kind: "end", cell: (host) => <CordonActions host={host} /> },
      ]}
      rows={hosts}
      rowKey={(host) => host.id}
    />
  );
}
