import { useQuery } from "@tanstack/react-query";
import { LockKeyhole, Plus } from "lucide-react";
import { useState } from "react";
import { api, body } from "../../api/client";
import { secretsQuery } from "../../api/queries";
import { useLocalPaging } from "../../hooks/usePaging";
import { Ago } from "../../ui/Ago";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Paged } from "../../ui/Paged";
import { RemoveDialog } from "../../ui/RemoveDialog";
import { Table } from "../../ui/Table";
import { SecretDialog } from "./SecretDialog";

export function SecretsCard() {
  const paging = useLocalPaging();
  const query = useQuery(secretsQuery(paging.cursor));
  const [setting, setSetting] = useState<{ replacing?: string }>();
  const [deleting, setDeleting] = useState<string>();
  const empty = (
    <Empty icon={LockKeyhole} title="No secrets">
      A job names one to get a variable, to reach a bucket or to pull an image.
    </Empty>
  );

  return (
    <Card
      title="Secrets"
      note="For your own jobs"
      actions={
        <button onClick={() => setSetting({})}>
          <Plus /> New secret
        </button>
      }
    >
      <Paged query={query} paging={paging} empty={empty}>
        {(items) => (
          <Table
            label="Secrets"
            rows={items}
            rowKey={(secret) => secret.name}
            columns={[
              { title: "Name", kind: "main", cell: (secret) => <strong>{secret.name}</strong> },
              { title: "Set", optional: true, cell: (secret) => <Ago time={secret.set_at} /> },
              {
                title: "Actions",
                kind: "end",
                cell: ({ name }) => (
                  <>
                    <button onClick={() => setSetting({ replacing: name })}>Replace</button>{" "}
                    <button onClick={() => setDeleting(name)}>Delete</button>
                  </>
                ),
              },
            ]}
          />
        )}
      </Paged>
      {setting && <SecretDialog {...setting} onClose={() => setSetting(undefined)} />}
      {deleting && (
        <RemoveDialog
          title={`Delete “${deleting}”?`}
          label="Delete"
          remove={() => body(api.DELETE("/v1/secrets/{name}", { params: { path: { name: deleting } } }))}
          stale={["secrets"]}
          onClose={() => setDeleting(undefined)}
        >
          Its value cannot be brought back, and new jobs that name it are refused.
        </RemoveDialog>
      )}
    </Card>
  );
}
