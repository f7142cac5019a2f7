import { useState } from "react";
import { api, body } from "../../api/client";
import type { User } from "../../api/types";
import { useChange } from "../../api/useChange";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { NumberField } from "../../ui/NumberField";

export function LimitsDialog({ user, onClose }: { user: User; onClose: () => void }) {
  const [typed, setTyped] = useState({
    max_tasks: String(user.max_tasks ?? ""),
    max_cpus: String(user.max_cpus ?? ""),
  });
  const save = useChange(["users"], onClose, () => {
    const limits = { max_tasks: Number(typed.max_tasks), max_cpus: Number(typed.max_cpus) };
    return body(api.PATCH("/v1/users/{name}", { params: { path: { name: user.name } }, body: limits }));
  });
  const field = (name: keyof typeof typed, label: string) => (
    <NumberField label={label} whole value={typed[name]} onChange={(text) => setTyped({ ...typed, [name]: text })} />
  );
  return (
    <Dialog title={`Limits for ${user.name}`} onClose={onClose} confirm={confirmBy("Save", save)}>
      <p className="muted">Tasks beyond a limit wait for their turn. An empty field, or 0, removes the limit.</p>
      {field("max_tasks", "Most tasks at once")}
      {field("max_cpus", "Most CPUs at once")}
    </Dialog>
  );
}
