import "./pools.css";

import { useQuery } from "@tanstack/react-query";
import { Boxes, Plus } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { withQuery } from "../../api/client";
import { poolsQuery } from "../../api/queries";
import type { HostPool } from "../../api/types";
import { money } from "../../format/money";
import { count, parseSize, plural, size } from "../../format/numbers";
import { capitalized, gpusInWords } from "../../format/text";
import { useAddressPaging } from "../../hooks/usePaging";
import { useMe } from "../../shell/session";
import { Empty } from "../../ui/Empty";
import { Page } from "../../ui/Page";
import { Paged } from "../../ui/Paged";
import { type Column, Table } from "../../ui/Table";
import { twoLines } from "../../ui/twoLines";
import { PoolActions } from "./PoolActions";
import { PoolDialog } from "./PoolDialog";

const COLUMNS: Column<HostPool>[] = [
  {
    title: "Pool",
    kind: "main",
    cell: ({ name, spec }) =>
      twoLines(
        <Link className="job-link" to={withQuery("/hosts", { pool: name })}>
          {name}
        </Link>,
        capitalized((["prolog", "epilog"] as const).filter((hook) => spec.hooks?.[hook] != null).join(" and ")),
      ),
  },
  { title: "Tasks", kind: "number", cell: (pool) => count(pool.tasks) },
  {
    title: "Instances",
    cell: ({ instances, spec }) =>
      twoLines(count(instances), spec.max_size ? `${spec.min_size ?? 0} to ${spec.max_size}` : "Rents none"),
  },
  {
    title: "Each",
    optional: true,
    cell: ({ spec }) =>
      spec.max_size
        ? twoLines(
            [plural(spec.cpus ?? 0, "CPU"), size(parseSize(spec.memory ?? "")), gpusInWords(spec.gpus, spec.gpu_model)]
              .filter(Boolean)
              .join(", "),
            `${spec.market === "spot" ? "Spot" : "On-demand"}, let go after ${spec.idle_timeout ?? ""} idle`,
          )
        : "–",
  },
  {
    title: "Joined",
    optional: true,
    cell: ({ joined, spec }) => twoLines(count(joined), `Lease of ${spec.lease ?? ""}`),
  },
  { title: "Price an hour", kind: "number", optional: true, cell: (pool) => money(pool.usd_per_hour) },
];

export function PoolsPage() {
  const { isAdmin } = useMe();
  const paging = useAddressPaging();
  const query = useQuery(poolsQuery(paging.cursor));
  const [creating, setCreating] = useState(false);
  const create = isAdmin && (
    <button className="primary" onClick={() => setCreating(true)}>
      <Plus /> Create a pool
    </button>
  );
  const empty = (
    <Empty icon={Boxes} title="There is no pool">
      Jobs need none: Afloat then rents instances for each. {!isAdmin && "An admin can create one."}
    </Empty>
  );

  return (
    <Page title="Pools" intro="Hosts that jobs share: instances kept ready, and machines of your own." actions={create}>
      <div className="card">
        <Paged query={query} paging={paging} empty={empty}>
          {(items) => (
            <Table
              label="Pools"
              columns={[
                ...COLUMNS,
                isAdmin && { title: "Actions", kind: "end", cell: (pool) => <PoolActions pool={pool} /> },
              ]}
              rows={items}
              rowKey={(pool) => pool.name}
            />
          )}
        </Paged>
      </div>
      {creating && <PoolDialog onClose={() => setCreating(false)} />}
    </Page>
  );
}
