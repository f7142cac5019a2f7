import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, body } from "../../api/client";
import { hasRanks } from "../../api/jobState";
import type { Subject } from "../../api/types";
import { confirmBy, Dialog } from "../../ui/Dialog";

const SCENARIOS = [
  {
    name: "With a two-minute notice",
    effect: "The job floats, and loses nothing.",
    ifCooperative: "The job saves its state, and is started again on another instance.",
    ifRank: "The rank floats while the others wait, and nothing is lost.",
    request: {},
  },
  {
    name: "Twice in a row",
    effect: "The replacement is taken too, in the middle of its restore.",
    ifCooperative: "The replacement is taken too, before the job has started again.",
    request: { again_while_restoring: 1 },
  },
  {
    name: "Without notice",
    effect: "The job goes back to its last checkpoint, and loses the work since.",
    ifRank: "All ranks go back to their last cut, and lose the work since.",
    request: { notice: "0s" },
  },
] as const;

function effectOf(job: Subject, scenario: (typeof SCENARIOS)[number]) {
  if (job.spec.cooperative && "ifCooperative" in scenario) return scenario.ifCooperative;
  return hasRanks(job) && "ifRank" in scenario ? scenario.ifRank : scenario.effect;
}

/** Lets a newcomer watch a float. Only the local cloud takes such orders. */
export function InterruptDialog({ job, onClose }: { job: Subject; onClose: () => void }) {
  const [chosen, setChosen] = useState<(typeof SCENARIOS)[number]>(SCENARIOS[0]);
  const reclaim = useMutation({
    mutationFn: () =>
      body(api.POST("/v1/local/reclaim", { body: { job_id: job.id, task: job.task, ...chosen.request } })),
    onSuccess: onClose,
  });
  const confirm = confirmBy("Reclaim the instance", reclaim);

  return (
    <Dialog title="Simulate an interruption" onClose={onClose} confirm={confirm}>
      <fieldset className="stack">
        <legend className="visually-hidden">How the local cloud takes the instance back</legend>
        {SCENARIOS.map((scenario) => (
          <label key={scenario.name} className="choice">
            <input type="radio" name="scenario" checked={scenario === chosen} onChange={() => setChosen(scenario)} />
            <span>
              <strong>{scenario.name}</strong>
              <br />
              <span className="muted">{effectOf(job, scenario)}</span>
            </span>
          </label>
        ))}
      </fieldset>
    </Dialog>
  );
}
