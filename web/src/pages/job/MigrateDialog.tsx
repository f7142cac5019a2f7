import { useState } from "react";
import { api, body } from "../../api/client";
import { nounOf } from "../../api/jobState";
import { jobKey } from "../../api/queries";
import type { Subject } from "../../api/types";
import { useChange } from "../../api/useChange";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";
import { NumberField } from "../../ui/NumberField";
import { spaced } from "./sizes";

export function MigrateDialog({ job, onClose }: { job: Subject; onClose: () => void }) {
  const [cpus, setCpus] = useState("");
  const [memory, setMemory] = useState("");
  const migrate = useChange(jobKey(job.id), onClose, () => {
    const query = { task: job.task, cpus: cpus ? Number(cpus) : undefined, memory: memory.trim() || undefined };
    return body(api.POST("/v1/jobs/{id}/migrate", { params: { path: { id: job.id }, query } }));
  });
  const confirm = confirmBy(`Migrate the ${nounOf(job)}`, migrate);

  return (
    <Dialog title="Float to another instance" onClose={onClose} confirm={confirm}>
      <p>The {nounOf(job)} loses no work. It keeps its size unless you give another.</p>
      <div className="field-grid">
        <NumberField label="CPUs" hint={`Now ${job.size.cpus}`} value={cpus} onChange={setCpus} />
        <Field label="Memory" hint={`Now ${spaced(job.size.memory) ?? ""}`}>
          {(control) => (
            <input
              {...control}
              autoCapitalize="off"
              spellCheck={false}
              value={memory}
              onChange={(event) => setMemory(event.target.value)}
            />
          )}
        </Field>
      </div>
    </Dialog>
  );
}
