import { useMutation } from "@tanstack/react-query";
import { quote } from "shlex";
import { api, body } from "../../api/client";
import type { HostPool } from "../../api/types";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Snippet } from "../../ui/Snippet";

export function JoinDialog({ pool: { name, spec }, onClose }: { pool: HostPool; onClose: () => void }) {
  const token = useMutation({
    mutationFn: () => body(api.POST("/v1/pools/{name}/token", { params: { path: { name } } })),
    gcTime: 0,
  });
  const confirm = confirmBy("Make a token", token);
  return (
    <Dialog title={`Join a machine to ${name}`} onClose={onClose} confirm={token.data ? undefined : confirm}>
      {token.data ? (
        <>
          <p role="status">Run this as root on each machine. The token is shown only this once.</p>
          <Snippet
            label="Join command"
            text={`AFLOAT_POOL_TOKEN=${quote(token.data.secret)} \\\n  host-agent join --url ${quote(location.origin)}`}
          />
          <p className="muted small">
            If opcenter made its own certificate, add <code>--certificate</code> with a file that holds the output of{" "}
            <code>opcenter certificate</code>.
          </p>
        </>
      ) : (
        <>
          <p>A new token replaces the pool’s last one. Machines that have joined stay.</p>
          <p className="muted">
            A machine stops its tasks after {spec.lease} without hearing from opcenter, and only then do they run
            elsewhere.
          </p>
        </>
      )}
    </Dialog>
  );
}
