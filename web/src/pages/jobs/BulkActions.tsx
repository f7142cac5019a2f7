import { useMutation, useQueryClient } from "@tanstack/react-query";
import { X } from "lucide-react";
import { useState } from "react";
import { act, allows } from "../../api/jobActions";
import type { Job } from "../../api/types";
import { count, plural } from "../../format/numbers";
import { sentence } from "../../format/text";
import { ActionButton } from "../../ui/ActionButton";
import { ConfirmCancel } from "../../ui/ConfirmCancel";
import { IconButton } from "../../ui/IconButton";
import { toast } from "../../ui/toasts";

const ACTIONS = ["suspend", "resume", "migrate", "rerun", "cancel"] as const;
type Action = (typeof ACTIONS)[number];

/** One job's refusal does not stop the others. */
async function actOnAll(jobs: Job[], action: Action) {
  const failures: { id: string; message: string }[] = [];
  for (const { id } of jobs) {
    await act(id, action).catch((error: unknown) => failures.push({ id, message: (error as Error).message }));
  }
  return { done: jobs.length - failures.length, failures };
}

export function BulkActions({ jobs, onSelect }: { jobs: Job[]; onSelect: (ids: string[]) => void }) {
  const client = useQueryClient();
  const [confirming, setConfirming] = useState(false);
  const eligible = (action: Action) => jobs.filter((job) => allows(job, action));

  const bulk = useMutation({
    mutationFn: (action: Action) => actOnAll(eligible(action), action),
    onSuccess: ({ done, failures }, action) => {
      const skipped = jobs.length - done - failures.length;
      if (done > 0)
        toast(
          `Asked to ${action} ${plural(done, "job")}.${skipped > 0 ? ` It did not apply to ${plural(skipped, "other")}.` : ""}`,
        );
      if (failures[0])
        toast(`Could not ${action} ${plural(failures.length, "job")}. ${sentence(failures[0].message)}`, {
          failed: true,
        });
      onSelect(failures.map(({ id }) => id));
      void client.invalidateQueries({ queryKey: ["jobs"] });
    },
  });

  return (
    <div className="bulk-actions row" role="group" aria-label="Selected jobs">
      <strong>{count(jobs.length)} selected</strong>
      {ACTIONS.map((action) => (
        <ActionButton
          key={action}
          action={action}
          disabled={bulk.isPending || eligible(action).length === 0}
          onClick={() => (action === "cancel" ? setConfirming(true) : bulk.mutate(action))}
        />
      ))}
      <IconButton icon={X} label="Clear the selection" onClick={() => onSelect([])} />
      {confirming && (
        <ConfirmCancel
          jobs={eligible("cancel").length}
          onClose={() => setConfirming(false)}
          onConfirm={() => bulk.mutate("cancel")}
        />
      )}
    </div>
  );
}
