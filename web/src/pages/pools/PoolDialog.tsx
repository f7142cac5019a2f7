import { useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { api, ApiError, body, hasStatus } from "../../api/client";
import { infoQuery } from "../../api/queries";
import type { HostPool, PoolSpec } from "../../api/types";
import { useChange } from "../../api/useChange";
import { sentence } from "../../format/text";
import { confirmBy, Dialog } from "../../ui/Dialog";
import { Field } from "../../ui/Field";
import { textFields } from "../../ui/textFields";

const SETTINGS = [
  "min_size",
  "max_size",
  "idle_timeout",
  "cpus",
  "memory",
  "disk",
  "gpus",
  "gpu_model",
  "market",
  "architecture",
  "lease",
] as const;
const HOOKS = ["prolog", "epilog", "timeout"] as const;

type Name = "name" | (typeof SETTINGS)[number] | (typeof HOOKS)[number];
type Typed = Partial<Record<Name, string>>;

const typedOf = ({ name, spec }: HostPool): Typed => ({
  name,
  ...Object.fromEntries(SETTINGS.map((key) => [key, spec[key]?.toString()])),
  ...Object.fromEntries(HOOKS.map((key) => [key, spec.hooks?.[key] ?? undefined])),
});

/** What is empty is left to opcenter's defaults. It reads numbers in quotes too. */
function specOf(typed: Typed): PoolSpec {
  const filled = (names: readonly Name[]) =>
    Object.fromEntries(names.filter((key) => typed[key]?.trim()).map((key) => [key, typed[key]]));
  return { ...filled(SETTINGS), hooks: filled(HOOKS) };
}

/** Saving under a name that is taken would replace that pool. */
async function refuseIfTaken(name: string) {
  try {
    await body(api.GET("/v1/pools/{name}", { params: { path: { name } } }));
  } catch (error) {
    if (hasStatus(error, 404)) return;
    throw error;
  }
  throw new ApiError(409, `there is already a pool ${name}`, "pool");
}

/** Without `pool`, it makes a new one. */
export function PoolDialog({ pool, onClose }: { pool?: HostPool; onClose: () => void }) {
  const architectures = useQuery(infoQuery).data?.architectures ?? [];
  const [typed, setTyped] = useState<Typed>(pool ? typedOf(pool) : {});
  const save = useChange(["pools"], onClose, async () => {
    const name = typed.name?.trim() ?? "";
    if (!pool) await refuseIfTaken(name);
    return body(api.PUT("/v1/pools/{name}", { params: { path: { name } }, body: specOf(typed) }));
  });

  // A refusal is shown at its field, or else below them all.
  const field = save.error instanceof ApiError ? save.error.field : undefined;
  const faulty = field === "pool" ? "name" : SETTINGS.find((name) => name === field);
  const errorOf = (name: Name) =>
    save.error && name === faulty ? sentence(save.error.message.replace(`${field ?? ""}: `, "")) : undefined;
  useEffect(() => {
    document.querySelector<HTMLElement>("dialog [aria-invalid=true]")?.focus();
  }, [save.error]);

  const { bound, input, lines } = textFields<Name>({
    typed,
    errorOf,
    onType: (name, text) => setTyped({ ...typed, [name]: text }),
  });

  return (
    <Dialog
      title={pool ? `Edit pool ${pool.name}` : "Create a pool"}
      onClose={onClose}
      confirm={{ ...confirmBy(pool ? "Save" : "Create", save), error: faulty ? null : save.error }}
    >
      {!pool && (
        <Field label="Name" hint="Letters, digits, - and _" error={errorOf("name")}>
          {(control) => <input {...control} {...bound("name")} required pattern="\s*\w.*" />}
        </Field>
      )}
      <div className="field-grid three">
        {input("min_size", "Min instances", "0", "Kept even when idle")}
        {input("max_size", "Max instances", "0", "0 for joined machines only")}
        {input("idle_timeout", "Idle timeout", "5m")}
        {input("cpus", "CPUs each", "4")}
        {input("memory", "Memory each", "4GiB")}
        {input("disk", "Disk each", "64GiB")}
        {input("gpus", "GPUs each", "0")}
        {input("gpu_model", "GPU model", "The cheapest")}
        <Field label="Market" error={errorOf("market")}>
          {(control) => (
            <select {...control} {...bound("market")} value={typed.market ?? "spot"}>
              <option value="spot">Spot</option>
              <option value="on_demand">On-demand</option>
            </select>
          )}
        </Field>
        <Field label="Architecture" error={errorOf("architecture")}>
          {(control) => (
            <select {...control} {...bound("architecture")}>
              <option value="">Default</option>
              {architectures.map((choice) => (
                <option key={choice}>{choice}</option>
              ))}
            </select>
          )}
        </Field>
      </div>
      {input(
        "lease",
        "Lease of joined machines",
        "2m",
        "A machine stops its tasks when it has not heard from opcenter for this long: a short lease moves a dead machine’s tasks sooner, and a long one rides out longer outages.",
      )}
      <details>
        <summary className="field-name">Prolog and epilog</summary>
        <div className="stack pool-hooks">
          {lines("prolog", "Prolog", undefined, "Runs as root before each task. A host on which it fails is set aside")}
          {lines("epilog", "Epilog", undefined, "Runs as root after each task")}
          {input("timeout", "Timeout for each", "5m")}
        </div>
      </details>
    </Dialog>
  );
}
