import "./jobs.css";

import { useQuery } from "@tanstack/react-query";
import { Inbox, SearchX } from "lucide-react";
import { useState } from "react";
import { Link } from "react-router";
import { JOB_STATES } from "../../api/jobState";
import { jobsQuery } from "../../api/queries";
import { useFilters } from "../../hooks/useFilters";
import { useAddressPaging } from "../../hooks/usePaging";
import { Empty } from "../../ui/Empty";
import { Page } from "../../ui/Page";
import { Paged } from "../../ui/Paged";
import { SubmitLink } from "../../ui/SubmitLink";
import { BulkActions } from "./BulkActions";
import { JobFilters } from "./JobFilters";
import { JobsTable } from "./JobsTable";

function NoJobs({ filtered }: { filtered: boolean }) {
  return filtered ? (
    <Empty
      icon={SearchX}
      title="No job matches"
      action={
        <Link className="button" to="/jobs">
          Clear the filters
        </Link>
      }
    />
  ) : (
    <Empty icon={Inbox} title="No jobs yet">
      Submit one here, or with <code>afloat submit</code>.
    </Empty>
  );
}

export function JobsPage() {
  const filters = useFilters();
  const paging = useAddressPaging();
  const group = filters.choice("state", ["active", "ended"]);
  const wanted = {
    state: filters.choice("state", JOB_STATES),
    active: group && group === "active",
    search: filters.text("search"),
    user: filters.text("user"),
    tag: filters.text("tag"),
    cursor: paging.cursor,
  };
  const query = useQuery(jobsQuery(wanted));

  const [ticked, setTicked] = useState<ReadonlySet<string>>(new Set());
  // An action never reaches a job that is out of sight.
  const selected = query.data?.items.filter((job) => ticked.has(job.id)) ?? [];

  return (
    <Page title="Jobs" actions={<SubmitLink />}>
      <div className="card">
        <JobFilters filters={filters} />
        <Paged
          query={query}
          paging={paging}
          empty={<NoJobs filtered={Object.values(wanted).some((value) => value !== undefined)} />}
        >
          {(items) => <JobsTable jobs={items} ticked={ticked} onTick={setTicked} />}
        </Paged>
      </div>
      {selected.length > 0 && <BulkActions jobs={selected} onSelect={(ids) => setTicked(new Set(ids))} />}
    </Page>
  );
}
