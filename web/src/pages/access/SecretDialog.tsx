import { useRef, useState } from "react";
import { api, body } from "../../api/client";
import { useChange } from "../../api/useChange";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";

export function SecretDialog({ replacing, onClose }: { replacing?: string; onClose: () => void }) {
  const [name, setName] = useState(replacing ?? "");
  // The value stays in its field alone, and so goes with the dialog. A password field would drop a key's line ends.
  const value = useRef<HTMLTextAreaElement>(null);
  const save = useChange(["secrets"], onClose, () =>
    body(
      api.PUT("/v1/secrets/{name}", {
        params: { path: { name: name.trim() } },
        body: { value: value.current?.value ?? "" },
      }),
    ),
  );

  return (
    <Dialog
      title={replacing ? `Replace “${replacing}”` : "New secret"}
      onClose={onClose}
      confirm={confirmBy("Store", save)}
    >
      {!replacing && (
        <Field label="Name" hint="Such as lab-s3 or API_KEY. A secret of the same name is replaced">
          {(control) => (
            <input
              {...control}
              required
              pattern="\s*\w[\w.\-]*\s*"
              autoComplete="off"
              autoCapitalize="off"
              spellCheck={false}
              value={name}
              onChange={(event) => setName(event.target.value)}
            />
          )}
        </Field>
      )}
      <Field
        label="Value"
        hint="Only your jobs can read it. For S3, ACCESS_KEY:SECRET_KEY; for a registry, USER:PASSWORD"
      >
        {(control) => (
          <textarea
            {...control}
            ref={value}
            required
            className="mono"
            rows={3}
            autoComplete="off"
            autoCapitalize="off"
            autoCorrect="off"
            spellCheck={false}
          />
        )}
      </Field>
    </Dialog>
  );
}
