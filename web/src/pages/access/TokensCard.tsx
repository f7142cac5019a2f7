import { useQuery } from "@tanstack/react-query";
import { KeyRound, Plus } from "lucide-react";
import { useState } from "react";
import { api, body } from "../../api/client";
import { tokensQuery } from "../../api/queries";
import type { Token } from "../../api/types";
import { useLocalPaging } from "../../hooks/usePaging";
import { useMe } from "../../shell/session";
import { Ago } from "../../ui/Ago";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Paged } from "../../ui/Paged";
import { RemoveDialog } from "../../ui/RemoveDialog";
import { Table } from "../../ui/Table";
import { NewTokenDialog } from "./NewTokenDialog";

export function TokensCard() {
  const { isAdmin } = useMe();
  const paging = useLocalPaging();
  const query = useQuery(tokensQuery(paging.cursor));
  const [creating, setCreating] = useState(false);
  const [revoking, setRevoking] = useState<Token>();
  const empty = (
    <Empty icon={KeyRound} title="No tokens">
      Make one to use the <code>afloat</code> command.
    </Empty>
  );

  return (
    <Card
      title="Tokens"
      note="For the command line and the API"
      actions={
        <button onClick={() => setCreating(true)}>
          <Plus /> New token
        </button>
      }
    >
      <Paged query={query} paging={paging} empty={empty}>
        {(items) => (
          <Table
            label="Tokens"
            rows={items}
            rowKey={(token) => token.id}
            columns={[
              { title: "Label", kind: "main", cell: (token) => <strong>{token.label || token.id}</strong> },
              isAdmin && { title: "User", cell: (token) => token.user },
              { title: "Made", optional: true, cell: (token) => <Ago time={token.created_at} /> },
              {
                title: "Last used",
                optional: true,
                cell: (token) => (token.last_used_at ? <Ago time={token.last_used_at} /> : "Never"),
              },
              {
                title: "Actions",
                kind: "end",
                cell: (token) => <button onClick={() => setRevoking(token)}>Revoke</button>,
              },
            ]}
          />
        )}
      </Paged>
      {creating && <NewTokenDialog onClose={() => setCreating(false)} />}
      {revoking && (
        <RemoveDialog
          title={`Revoke “${revoking.label || revoking.id}”?`}
          label="Revoke"
          remove={() => body(api.DELETE("/v1/tokens/{id}", { params: { path: { id: revoking.id } } }))}
          stale={["tokens"]}
          onClose={() => setRevoking(undefined)}
        >
          Whatever uses this token is refused from now on. The jobs of {revoking.user} run on.
        </RemoveDialog>
      )}
    </Card>
  );
}
