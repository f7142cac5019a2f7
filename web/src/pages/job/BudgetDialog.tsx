import { useState } from "react";
import { api, body } from "../../api/client";
import { act } from "../../api/jobActions";
import { isHeldByBudget } from "../../api/jobState";
import { jobKey } from "../../api/queries";
import type { Job } from "../../api/types";
import { useChange } from "../../api/useChange";
import { money } from "../../format/money";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { NumberField } from "../../ui/NumberField";

/** It also resumes a job that its budget has suspended. */
export function BudgetDialog({ job, onClose }: { job: Job; onClose: () => void }) {
  // Fixed at opening, so that a resume that fails after the budget is raised can be tried again.
  const [resumes] = useState(isHeldByBudget(job));
  const [typed, setTyped] = useState(job.spec.budget?.toString() ?? "");
  const usd = typed ? Number(typed) : null;
  const spent = job.cost.total_usd;
  const isUsedUp = usd !== null && usd <= spent;

  const save = useChange(jobKey(job.id), onClose, async () => {
    if (resumes && isUsedUp) throw new Error(`to go on, the job needs more than the ${money(spent)} that it has cost`);
    await body(api.PUT("/v1/jobs/{id}/budget", { params: { path: { id: job.id } }, body: { usd } }));
    if (resumes) await act(job.id, "resume");
  });
  const verb = usd === null && job.spec.budget != null ? "Remove" : "Save";
  const confirm = confirmBy(resumes ? `${verb} and resume` : verb, save);

  return (
    <Dialog title={resumes ? "Raise the budget" : "Budget"} onClose={onClose} confirm={confirm}>
      <p>The job has cost {money(spent)}. At its budget it is suspended, and loses no work.</p>
      <NumberField
        label="Budget in USD"
        hint={isUsedUp && !resumes ? "This suspends the job at once" : "For the whole job. Leave it empty for none"}
        value={typed}
        onChange={(text) => {
          setTyped(text);
          if (save.error) save.reset();
        }}
      />
    </Dialog>
  );
}
