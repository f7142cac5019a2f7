import { Pencil, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, body } from "../../api/client";
import type { HostPool } from "../../api/types";
import { IconButton } from "../../ui/IconButton";
import { RemoveDialog } from "../../ui/RemoveDialog";
import { JoinDialog } from "./JoinDialog";
import { PoolDialog } from "./PoolDialog";

export function PoolActions({ pool }: { pool: HostPool }) {
  const [dialog, setDialog] = useState<"join" | "edit" | "delete">();
  const props = { pool, onClose: () => setDialog(undefined) };
  return (
    <>
      <div className="row">
        <button onClick={() => setDialog("join")}>Join a machine</button>
        <IconButton icon={Pencil} label={`Edit ${pool.name}`} onClick={() => setDialog("edit")} />
        <IconButton icon={Trash2} label={`Delete ${pool.name}`} onClick={() => setDialog("delete")} />
      </div>
      {dialog === "join" && <JoinDialog {...props} />}
      {dialog === "edit" && <PoolDialog {...props} />}
      {dialog === "delete" && (
        <RemoveDialog
          title={`Delete pool ${pool.name}?`}
          label="Delete the pool"
          remove={() => body(api.DELETE("/v1/pools/{name}", { params: { path: { name: pool.name } } }))}
          stale={["pools"]}
          onClose={props.onClose}
        >
          Its instances are terminated, and its joined machines are let go.
        </RemoveDialog>
      )}
    </>
  );
}
