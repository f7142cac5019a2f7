import { useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { Plus } from "lucide-react";
import { useState } from "react";
import { api, body } from "../../api/client";
import { usersQuery } from "../../api/queries";
import type { Role, User } from "../../api/types";
import { plural } from "../../format/numbers";
import { clockMinute } from "../../format/time";
import { useLocalPaging } from "../../hooks/usePaging";
import { useMe } from "../../shell/session";
import { Ago } from "../../ui/Ago";
import { Badge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { Dialog } from "../../ui/Dialog";
import { Paged } from "../../ui/Paged";
import { Snippet } from "../../ui/Snippet";
import { Table } from "../../ui/Table";
import { toastError } from "../../ui/toasts";
import { LimitsDialog } from "./LimitsDialog";
import { NewUserDialog, ROLE_OPTIONS } from "./NewUserDialog";

const limitsOf = ({ max_tasks: tasks, max_cpus: cpus }: User) =>
  [tasks && plural(tasks, "task"), cpus && plural(cpus, "CPU")].filter(Boolean).join(", ");

export function UsersCard() {
  const me = useMe();
  const client = useQueryClient();
  const paging = useLocalPaging();
  const query = useQuery(usersQuery(paging.cursor));
  const [adding, setAdding] = useState(false);
  const [limited, setLimited] = useState<User>();

  const change = useMutation({
    mutationFn: ({ name, ...changed }: Pick<User, "name"> & Partial<Pick<User, "role" | "disabled">>) =>
      body(api.PATCH("/v1/users/{name}", { params: { path: { name } }, body: changed })),
    onSuccess: () => client.invalidateQueries({ queryKey: ["users"] }),
    onError: toastError,
  });
  const link = useMutation({
    mutationFn: (user: string) => body(api.POST("/v1/sign-in-links", { body: { user } })),
    onError: toastError,
  });

  const nameCell = ({ name, disabled }: User) => (
    <div className="row">
      <strong className="truncate">{name}</strong>
      {name === me.name && <Badge tone="neutral">You</Badge>}
      {disabled && <Badge tone="warning">Disabled</Badge>}
    </div>
  );
  // Admins cannot lock themselves out from here.
  const roleCell = ({ name, role }: User) => (
    <select
      aria-label={`Role of ${name}`}
      value={role}
      disabled={name === me.name}
      onChange={(event) => change.mutate({ name, role: event.target.value as Role })}
    >
      {ROLE_OPTIONS}
    </select>
  );
  const limitsCell = (user: User) => (
    <button className="link-button" title={`Change the limits of ${user.name}`} onClick={() => setLimited(user)}>
      {limitsOf(user) || "Set limits"}
    </button>
  );
  const actionsCell = ({ name, disabled }: User) => (
    <div className="row">
      <button disabled={disabled} onClick={() => link.mutate(name)}>
        Sign-in link
      </button>
      <button disabled={name === me.name} onClick={() => change.mutate({ name, disabled: !disabled })}>
        {disabled ? "Enable" : "Disable"}
      </button>
    </div>
  );

  return (
    <Card
      title="Users"
      actions={
        <button onClick={() => setAdding(true)}>
          <Plus /> Add a user
        </button>
      }
    >
      <Paged query={query} paging={paging}>
        {(items) => (
          <Table
            label="Users"
            rows={items}
            rowKey={(user) => user.name}
            columns={[
              { title: "Name", kind: "main", cell: nameCell },
              { title: "Added", optional: true, cell: (user) => <Ago time={user.created_at} /> },
              { title: "Limits", cell: limitsCell },
              { title: "Role", cell: roleCell },
              { title: "Actions", kind: "end", cell: actionsCell },
            ]}
          />
        )}
      </Paged>
      {adding && <NewUserDialog onClose={() => setAdding(false)} />}
      {limited && <LimitsDialog user={limited} onClose={() => setLimited(undefined)} />}
      {link.data && (
        <Dialog title={`Sign-in link for ${link.variables}`} onClose={link.reset}>
          <p>It works once, until {clockMinute(link.data.expires_at)}. Whoever opens it is signed in as this user.</p>
          <Snippet label="Link" text={`${location.origin}/sign-in#${link.data.code}`} />
        </Dialog>
      )}
    </Card>
  );
}
