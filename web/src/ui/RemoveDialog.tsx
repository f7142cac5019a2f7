import type { QueryKey } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useChange } from "../api/useChange";
import { confirmBy, Dialog } from "./Dialog";

interface Props {
  title: string;
  label: string;
  remove: () => Promise<unknown>;
  stale: QueryKey;
  onClose: () => void;
  /** What is lost. */
  children: ReactNode;
}

export function RemoveDialog({ title, label, remove, stale, onClose, children }: Props) {
  const confirm = { ...confirmBy(label, useChange(stale, onClose, remove)), danger: true };
  return (
    <Dialog title={title} closeLabel="Go back" onClose={onClose} confirm={confirm}>
      <p>{children}</p>
    </Dialog>
  );
}
