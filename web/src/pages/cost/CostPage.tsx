import { useQuery } from "@tanstack/react-query";
import { Download, Tag, User } from "lucide-react";
import { withQuery } from "../../api/client";
import { costQuery, dailyCostQuery } from "../../api/queries";
import type { Cost } from "../../api/types";
import { money } from "../../format/money";
import { rounded } from "../../format/numbers";
import { duration } from "../../format/time";
import { useFilters } from "../../hooks/useFilters";
import { useAddressPaging } from "../../hooks/usePaging";
import { useMe } from "../../shell/session";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { FilterInput } from "../../ui/FilterInput";
import { Page } from "../../ui/Page";
import { Paged } from "../../ui/Paged";
import { SavedStat } from "../../ui/SavedStat";
import { Segmented } from "../../ui/Segmented";
import { Stat, Stats } from "../../ui/Stats";
import { CostTable } from "./CostTable";
import { PERIODS, periodStart } from "./periods";
import { SpendCard } from "./SpendCard";

const GROUPINGS = [
  ["job", "Job"],
  ["user", "User"],
  ["tag", "Tag"],
  ["day", "Day"],
] as const;

function Totals({ cost }: { cost: Cost }) {
  return (
    <Stats>
      <Stat label="Spent" value={money(cost.total_usd)} note="Instances and storage" />
      <Stat label="Instances" value={money(cost.instance_usd)} note={duration(cost.instance_seconds)} />
      <Stat label="Storage" value={money(cost.storage_usd)} note={`${rounded(cost.storage_gib_hours)} GiB hours`} />
      <Stat
        label="On-demand"
        value={money(cost.on_demand_usd)}
        note={`${duration(cost.undisturbed_seconds)}, undisturbed`}
      />
      <SavedStat cost={cost} />
    </Stats>
  );
}

export function CostPage() {
  const { isAdmin } = useMe();
  const filters = useFilters();
  const paging = useAddressPaging();
  const period =
    filters.choice(
      "period",
      PERIODS.map(([name]) => name),
    ) ?? "30d";
  const by =
    filters.choice(
      "by",
      GROUPINGS.map(([name]) => name),
    ) ?? "job";
  const scope = { since: periodStart(period), user: filters.text("user"), tag: filters.text("tag") };
  const report = useQuery(costQuery({ ...scope, by, cursor: paging.cursor }));
  // The chart's own query, so that the totals stay put when only the grouping changes.
  const total = useQuery(dailyCostQuery(scope)).data?.total;

  const exportLink = (
    <a className="button" href={withQuery("/v1/cost.csv", { ...scope, by })} download>
      <Download /> Export CSV
    </a>
  );

  return (
    <Page
      title="Cost"
      intro="Estimated from list prices. Savings are net of floats, lost work and storage."
      actions={exportLink}
    >
      <div className="row" role="search">
        <Segmented
          label="Period"
          options={PERIODS}
          value={period}
          onChange={(chosen) => filters.set({ period: chosen })}
        />
        <FilterInput filters={filters} name="tag" label="Tag" icon={Tag} />
        {isAdmin && <FilterInput filters={filters} name="user" label="User" icon={User} />}
      </div>
      {total && <Totals cost={total} />}
      <SpendCard scope={scope} />
      <Card
        title="Breakdown"
        note={by === "tag" && "A job counts under each of its tags"}
        actions={
          <Segmented
            label="Group by"
            options={GROUPINGS}
            value={by}
            onChange={(chosen) => filters.set({ by: chosen })}
          />
        }
      >
        <Paged query={report} paging={paging} empty={<Empty title="No job ran in this period" />}>
          {(items) => <CostTable rows={items} by={by} />}
        </Paged>
      </Card>
    </Page>
  );
}
