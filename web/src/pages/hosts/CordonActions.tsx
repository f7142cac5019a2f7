import { useMutation, useQueryClient } from "@tanstack/react-query";
import { useState } from "react";
import { api, body } from "../../api/client";
import type { Host } from "../../api/types";
import { useChange } from "../../api/useChange";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";
import { toastError } from "../../ui/toasts";

function CordonDialog({ host, drain, onClose }: { host: Host; drain: boolean; onClose: () => void }) {
  const [reason, setReason] = useState(host.cordon?.cause ?? "");
  const cordon = useChange(["hosts"], onClose, () =>
    body(
      api.PUT("/v1/hosts/{id}/cordon", {
        params: { path: { id: host.id } },
        body: { drain, reason: reason.trim() || undefined },
      }),
    ),
  );
  const verb = drain ? "Drain" : "Cordon";
  return (
    <Dialog title={`${verb} host ${host.id}?`} onClose={onClose} confirm={confirmBy(`${verb} the host`, cordon)}>
      <p>
        It takes no new task.{" "}
        {drain ? "Its tasks float away, each as soon as another host has room." : "Those that it has run on."}
      </p>
      <Field label="Reason" hint="Optional. It is shown beside the host">
        {(control) => <input {...control} value={reason} onChange={(event) => setReason(event.target.value)} />}
      </Field>
    </Dialog>
  );
}

export function CordonActions({ host }: { host: Host }) {
  const client = useQueryClient();
  const [dialog, setDialog] = useState<"cordon" | "drain">();
  const uncordon = useMutation({
    mutationFn: () => body(api.DELETE("/v1/hosts/{id}/cordon", { params: { path: { id: host.id } } })),
    onSuccess: () => client.invalidateQueries({ queryKey: ["hosts"] }),
    onError: toastError,
  });
  if (host.state === "gone" || host.state === "terminating") return null;
  return (
    <>
      <div className="row">
        <button onClick={() => (host.cordon ? uncordon.mutate() : setDialog("cordon"))}>
          {host.cordon ? "Uncordon" : "Cordon"}
        </button>
        <button disabled={host.cordon?.drain} onClick={() => setDialog("drain")}>
          Drain
        </button>
      </div>
      {dialog && <CordonDialog host={host} drain={dialog === "drain"} onClose={() => setDialog(undefined)} />}
    </>
  );
}
