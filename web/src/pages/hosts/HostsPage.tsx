import { useQuery } from "@tanstack/react-query";
import { Boxes, Server } from "lucide-react";
import { hostsQuery } from "../../api/queries";
import { useFilters } from "../../hooks/useFilters";
import { useAddressPaging } from "../../hooks/usePaging";
import { Empty } from "../../ui/Empty";
import { FilterInput } from "../../ui/FilterInput";
import { Page } from "../../ui/Page";
import { Paged } from "../../ui/Paged";
import { Segmented } from "../../ui/Segmented";
import { HostsTable } from "./HostsTable";

const SCOPES = [
  ["present", "Present"],
  ["all", "All"],
] as const;

export function HostsPage() {
  const filters = useFilters();
  const paging = useAddressPaging();
  const all = filters.choice("show", ["all"]) !== undefined;
  const pool = filters.text("pool");
  const query = useQuery(hostsQuery({ all, pool, cursor: paging.cursor }));
  const empty = (
    <Empty
      icon={Server}
      title={pool ? `Pool ${pool} has no host` : all ? "No instance has been rented yet" : "No instance is rented"}
    >
      Afloat rents one when a job needs it.
    </Empty>
  );

  return (
    <Page title="Hosts" intro="The instances that Afloat rents, and the machines that have joined a pool.">
      <div className="card">
        <div className="toolbar row">
          <Segmented
            label="Hosts to show"
            options={SCOPES}
            value={all ? "all" : "present"}
            onChange={(scope) => filters.set({ show: scope === "all" ? scope : undefined })}
          />
          <FilterInput filters={filters} name="pool" label="Pool" icon={Boxes} />
        </div>
        <Paged query={query} paging={paging} empty={empty}>
          {(items) => <HostsTable hosts={items} />}
        </Paged>
      </div>
    </Page>
  );
}
