import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { poolsQuery } from "../../api/queries";
import type { SaveSignal } from "../../api/types";
import { useMe } from "../../shell/session";
import { Field } from "../../ui/Field";
import { draftControls, type DraftProps } from "./draftControls";

const SIGNALS: SaveSignal[] = ["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU"];

function Fold({ title, note, children }: { title: string; note: string; children: ReactNode }) {
  return (
    <details className="card fold">
      <summary>
        <h2>{title}</h2> <span className="muted small">{note}</span>
      </summary>
      <div className="card-body stack">{children}</div>
    </details>
  );
}

/** What most jobs do without. */
export function FoldedFields(props: DraftProps) {
  const { errorOf, info } = props;
  const { defaults } = info;
  const { bound, input, lines, select, checkbox } = draftControls(props);
  const { isAdmin } = useMe();
  const pools = useQuery({ ...poolsQuery(undefined, 1000), refetchInterval: false }).data?.items ?? [];

  return (
    <>
      <Fold title="Cooperative mode" note="For a program that cannot be captured">
        <p className="muted small">
          On the signal, the program saves its own state in <code>$AFLOAT_STATE_DIR</code>, and then creates the file{" "}
          <code>$AFLOAT_SAVED</code> or exits with code 0. After a float it is started again, with that folder.
        </p>
        <div className="field-grid">
          {select("cooperative", "Save on signal", "None", SIGNALS)}
          {input("save_timeout", "Time to save", defaults.save_timeout, "From the signal until it has saved")}
        </div>
      </Fold>
      <Fold title="Container" note="Run in an OCI image">
        {input("image", "Image", "python:3.13-slim", "From any registry. It is pinned to its digest when you submit")}
        <div className="field-grid">
          {input("entrypoint", "Entry point", "The image’s own", "A program, or two quotes ('') for none")}
          {input("image_secret", "Registry secret", undefined, "The name of a secret with USER:PASSWORD")}
        </div>
        {checkbox("as_root", "Run as root, whatever the image’s user")}
      </Fold>
      <Fold title="Data and secrets" note="Mounts, inputs and outputs, one on each line">
        {lines(
          "mounts",
          "Mounts",
          "s3://bucket/genomes:/data:ro,secret=lab-s3\nscratch:/scratch:size=50G",
          "SOURCE:PATH[:OPTIONS], from S3, a path on the host, or scratch. Options: ro, rw, secret=, endpoint=, region=, size=",
        )}
        {lines(
          "inputs",
          "Inputs",
          "s3://bucket/reads/:/work/reads",
          "Copied to the path before the job starts. A folder’s key ends with /",
        )}
        {lines(
          "outputs",
          "Outputs",
          "s3://bucket/results/{index}/:/work/out:secret=lab-s3",
          "Copied from the path once the job has exited. {index} is the task’s",
        )}
        {lines(
          "secrets",
          "Secrets",
          "API_KEY=lab-key",
          "VARIABLE=NAME, or a name alone. Their values are set under Access, and never here",
        )}
      </Fold>
      <Fold title="Service" note="An address for a notebook or another web server">
        <div className="field-grid">
          {input("publish", "HTTP port", undefined, "Its address stays the same across floats")}
          {input("idle_suspend", "Suspend when idle for", "Never", "Such as 30m. The next request wakes it")}
        </div>
      </Fold>
      <Fold title="Money and time" note="Budget, price cap, time limit and deadline">
        <div className="field-grid three">
          {input("budget", "Budget", "None", "In USD. The job is then suspended")}
          {input("max_price", "Max price", "None", "In USD an hour, for one instance")}
          {input("time_limit", "Time limit", "None", "Of running time, such as 12h")}
        </div>
        <div className="field-grid">
          <Field label="Deadline" hint="Your local time. Uses on-demand when it must" error={errorOf("deadline")}>
            {(control) => <input {...control} {...bound("deadline")} type="datetime-local" max="9999-12-31T00:00" />}
          </Field>
          {input("estimate", "Estimate", undefined, "How long a task needs to run, for the deadline")}
        </div>
      </Fold>
      <Fold title="Array" note="Many tasks in one job">
        <div className="field-grid three">
          {input("array", "Array size", undefined, "Each task gets its own AFLOAT_INDEX, from 0")}
          {input("max_parallel", "Max parallel", defaults.max_parallel ?? undefined, "The most tasks at once")}
          {input("starts_per_second", "Starts per second", "No limit")}
        </div>
        {lines(
          "commands",
          "One command per line",
          "./align a.fq\n./align b.fq",
          "A task for each line, in place of the command and the size above",
        )}
      </Fold>
      <Fold title="Multi-node" note="Ranks that run together, such as those of MPI">
        <div className="field-grid">
          {input("nodes", "Nodes", undefined, "Each rank gets an instance, and its own AFLOAT_RANK, from 0")}
        </div>
        {lines("helpers", "Helpers", "cache=exec redis-server", "NAME=COMMAND on each line. They run beside each rank")}
        {lines(
          "helpers_ready",
          "Readiness checks",
          "cache=redis-cli ping",
          "NAME=COMMAND on each line. A rank waits until each succeeds",
        )}
      </Fold>
      <Fold title="Scheduling" note="Pool, priority, retries and other jobs to wait for">
        <div className="field-grid three">
          {select(
            "pool",
            "Pool",
            "None",
            pools.map((pool) => pool.name),
          )}
          {input("priority", "Priority", defaults.priority, "Among your jobs, from -100 to 100")}
          {input("retries", "Retries", defaults.retries, "After an exit code other than 0")}
        </div>
        <div className="field-grid">
          {input("after", "After success of", undefined, "Job ids. This job fails if one of them does")}
          {input("after_any", "After end of", undefined, "Job ids. They may end in any way")}
        </div>
      </Fold>
      <Fold title="Prolog and epilog" note="Scripts before and after each task">
        {lines("prolog", "Prolog", "test -d /data", "If it fails, the task tries another host")}
        {lines("epilog", "Epilog", "rm -rf scratch", "Its failure is only a warning")}
        <div className="field-grid three">
          {input("hook_timeout", "Timeout", defaults.hooks?.timeout, "For each of the two")}
        </div>
        {isAdmin && checkbox("hooks_on_host", "Run them as root on the host, and not in the sandbox")}
      </Fold>
    </>
  );
}
