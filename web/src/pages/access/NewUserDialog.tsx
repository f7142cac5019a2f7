import { useState } from "react";
import { api, body } from "../../api/client";
import type { Role } from "../../api/types";
import { useChange } from "../../api/useChange";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";

export const ROLE_OPTIONS = (
  <>
    <option value="member">Member</option>
    <option value="admin">Admin</option>
  </>
);

export function NewUserDialog({ onClose }: { onClose: () => void }) {
  const [name, setName] = useState("");
  const [role, setRole] = useState<Role>("member");
  const create = useChange(["users"], onClose, () => body(api.POST("/v1/users", { body: { name, role } })));
  return (
    <Dialog title="Add a user" onClose={onClose} confirm={confirmBy("Add", create)}>
      <Field label="Name" hint="Letters, digits and . _ @ + -">
        {(control) => (
          <input
            {...control}
            required
            autoCapitalize="off"
            value={name}
            onChange={(event) => setName(event.target.value)}
          />
        )}
      </Field>
      <Field label="Role">
        {(control) => (
          <select {...control} value={role} onChange={(event) => setRole(event.target.value as Role)}>
            {ROLE_OPTIONS}
          </select>
        )}
      </Field>
    </Dialog>
  );
}
