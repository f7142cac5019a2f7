import { useMutation, useQueryClient } from "@tanstack/react-query";
import { useState } from "react";
import { api, body } from "../../api/client";
import { useMe } from "../../shell/session";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";
import { Snippet } from "../../ui/Snippet";

export function NewTokenDialog({ onClose }: { onClose: () => void }) {
  const me = useMe();
  const client = useQueryClient();
  const [label, setLabel] = useState("");
  const [user, setUser] = useState(me.name);
  const create = useMutation({
    mutationFn: () => body(api.POST("/v1/tokens", { body: { label, user } })),
    onSuccess: () => client.invalidateQueries({ queryKey: ["tokens"] }),
    gcTime: 0,
  });

  if (create.data) {
    return (
      <Dialog key="issued" title={`New token for ${create.data.user}`} onClose={onClose}>
        <p>Copy it now. It cannot be shown again.</p>
        <Snippet
          label="Shell settings"
          text={`export AFLOAT_URL=${location.origin}\nexport AFLOAT_TOKEN=${create.data.secret}`}
        />
      </Dialog>
    );
  }
  return (
    <Dialog title="New token" onClose={onClose} confirm={confirmBy("Create", create)}>
      <Field label="Label" hint="What it is for, such as a laptop or a pipeline">
        {(control) => <input {...control} required value={label} onChange={(event) => setLabel(event.target.value)} />}
      </Field>
      {me.isAdmin && (
        <Field label="User">
          {(control) => (
            <input
              {...control}
              required
              autoCapitalize="off"
              value={user}
              onChange={(event) => setUser(event.target.value)}
            />
          )}
        </Field>
      )}
    </Dialog>
  );
}
