import { useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { RotateCcw, Zap } from "lucide-react";
import { useState } from "react";
import { useNavigate } from "react-router";
import { act, allows, type JobAction, rerunFailed, takeCheckpoint } from "../../api/jobActions";
import { hasEnded, hasRanks, isHeldByBudget, nounOf } from "../../api/jobState";
import { infoQuery, jobKey } from "../../api/queries";
import type { Job, Subject } from "../../api/types";
import { ActionButton } from "../../ui/ActionButton";
import { ConfirmCancel } from "../../ui/ConfirmCancel";
import { toast, toastError } from "../../ui/toasts";
import { BudgetDialog } from "./BudgetDialog";
import { InterruptDialog } from "./InterruptDialog";
import { MigrateDialog } from "./MigrateDialog";
import { OpenButton } from "./OpenButton";

function offeredFor(job: Subject): JobAction[] {
  const rerun: JobAction[] = job.task === undefined ? ["rerun"] : [];
  if (hasEnded(job)) return rerun;
  // Ranks are suspended, resumed and cancelled only together.
  if (hasRanks(job) && job.task !== undefined) return ["checkpoint", "migrate"];
  const ofOneTask: JobAction[] = hasRanks(job) ? ["migrate"] : job.tasks ? [] : ["checkpoint", "migrate"];
  return [...ofOneTask, job.intent === "suspend" ? "resume" : "suspend", ...rerun, "cancel"];
}

export function JobActions({ job }: { job: Subject }) {
  const client = useQueryClient();
  const navigate = useNavigate();
  const isLocal = useQuery(infoQuery).data?.cloud === "local";
  const [dialog, setDialog] = useState<"budget" | "cancel" | "interrupt" | "migrate">();
  const close = () => setDialog(undefined);

  const checkpoint = useMutation({
    mutationFn: () => takeCheckpoint(job),
    onSuccess: ({ number }) => toast(`Checkpoint ${number} is stored.`),
    onError: toastError,
  });
  const show = async ({ id }: Job) => {
    if (id === job.id) return client.invalidateQueries({ queryKey: jobKey(id) });
    toast(`Submitted again, as ${id}.`);
    await navigate(`/jobs/${id}`);
  };
  const command = useMutation({
    mutationFn: (action: Exclude<JobAction, "checkpoint">) => act(job.id, action, job.task),
    onSuccess: show,
    onError: toastError,
  });
  const rerun = useMutation({ mutationFn: () => rerunFailed(job.id), onSuccess: show, onError: toastError });

  const run = (action: JobAction) => {
    if (action === "checkpoint") checkpoint.mutate();
    else if (action === "cancel" || action === "migrate") setDialog(action);
    else if (action === "resume" && job.task === undefined && isHeldByBudget(job)) setDialog("budget");
    else command.mutate(action);
  };

  return (
    <>
      {job.address && !job.tasks && !hasEnded(job) && <OpenButton job={job} />}
      {isLocal && !job.tasks && !hasEnded(job) && (
        <button
          disabled={job.state !== "running"}
          title="Have the local cloud take the instance back"
          onClick={() => setDialog("interrupt")}
        >
          <Zap /> Interrupt
        </button>
      )}
      {!hasRanks(job) && Boolean(job.tasks?.failed) && (
        <button
          title="Submit only the failed tasks again, as a new job"
          disabled={rerun.isPending}
          onClick={() => rerun.mutate()}
        >
          <RotateCcw /> Rerun failed
        </button>
      )}
      {offeredFor(job).map((action, place) => (
        <ActionButton
          key={place}
          action={action}
          disabled={!allows(job, action) || (action === "checkpoint" ? checkpoint : command).isPending}
          onClick={() => run(action)}
        />
      ))}
      {dialog === "cancel" && (
        <ConfirmCancel jobs={1} noun={nounOf(job)} onClose={close} onConfirm={() => command.mutate("cancel")} />
      )}
      {dialog === "migrate" && <MigrateDialog job={job} onClose={close} />}
      {dialog === "budget" && <BudgetDialog job={job} onClose={close} />}
      {dialog === "interrupt" && <InterruptDialog job={job} onClose={close} />}
    </>
  );
}
