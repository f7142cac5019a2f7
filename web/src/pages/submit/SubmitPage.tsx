import "./submit.css";

import { useMutation, useQuery } from "@tanstack/react-query";
import { CircleAlert } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { useNavigate } from "react-router";
import { api, ApiError, body } from "../../api/client";
import { infoQuery } from "../../api/queries";
import { sentence } from "../../format/text";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Page } from "../../ui/Page";
import { Snippet } from "../../ui/Snippet";
import { type Draft, EMPTY_DRAFT } from "./draft";
import { DraftFields } from "./DraftFields";
import { shellCommand } from "./shellCommand";
import { DraftError, formFieldOf, specOf } from "./spec";

const EXAMPLE: Partial<Draft> = {
  name: "count",
  command: 'for i in $(seq 300); do echo "step $i"; sleep 1; done',
  checkpoint_every: "10s",
};

/** `crypto.randomUUID` is missing on plain HTTP. */
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function SubmitPage() {
  const info = useQuery(infoQuery);
  const navigate = useNavigate();
  const form = useRef<HTMLFormElement>(null);
  // The key changes only with the form, so trying again after a lost reply cannot make a second job.
  const [{ draft, key }, setForm] = useState(() => ({ draft: EMPTY_DRAFT, key: randomKey() }));

  const { mutate, reset, error, isPending } = useMutation({
    mutationFn: async () => body(api.POST("/v1/jobs", { body: specOf(draft), headers: { "Idempotency-Key": key } })),
    onSuccess: (job) => navigate(`/jobs/${job.id}`),
  });
  const change = (changed: Partial<Draft>) => {
    const newKey = randomKey();
    setForm((before) => ({ draft: { ...before.draft, ...changed }, key: newKey }));
    if (error) reset();
  };

  const faultyField = error instanceof ApiError || error instanceof DraftError ? error.field : undefined;
  const errorOf = (field: string) =>
    error && faultyField && field === formFieldOf(faultyField)
      ? sentence(error.message.replace(`${faultyField}: `, ""))
      : undefined;
  useEffect(() => {
    const field = form.current?.querySelector<HTMLElement>("[aria-invalid=true]");
    field?.closest("details")?.setAttribute("open", "");
    field?.focus();
  }, [error]);

  return (
    <Page
      title="Submit a job"
      intro="A program needs no changes to survive an interruption."
      actions={<button onClick={() => change(EXAMPLE)}>Fill in an example</button>}
    >
      <Loaded query={info}>
        {(service) => (
          <form
            ref={form}
            className="columns"
            // The browser cannot point at a half-typed date in a closed fold.
            onInvalid={({ target }) => (target as Element).closest("details")?.setAttribute("open", "")}
            onSubmit={(event) => {
              event.preventDefault();
              mutate();
            }}
          >
            <DraftFields draft={draft} info={service} errorOf={errorOf} onChange={change} />
            <div className="submit-side">
              <Card title="The same job as a command">
                <div className="card-body stack">
                  <Snippet label="Shell command" text={shellCommand(draft)} />
                  {error && (
                    <p className="callout tone-bad" role="alert">
                      <CircleAlert /> Not submitted. {sentence(error.message)}
                    </p>
                  )}
                  <button className="primary" disabled={isPending}>
                    {isPending ? "Submitting…" : "Submit the job"}
                  </button>
                </div>
              </Card>
            </div>
          </form>
        )}
      </Loaded>
    </Page>
  );
}
