import { type ReactNode, useEffect, useId, useRef } from "react";
import { sentence } from "../format/text";

interface Props {
  title: string;
  children: ReactNode;
  onClose: () => void;
  /** Without this, the dialog only informs. */
  confirm?: { label: string; run: () => void; danger?: boolean; busy?: boolean; error?: Error | null };
  closeLabel?: string;
}

/** A dialog's `confirm` that sends a request, and shows its refusal. */
export const confirmBy = (label: string, request: { mutate: () => void; isPending: boolean; error: Error | null }) => ({
  label,
  run: () => request.mutate(),
  busy: request.isPending,
  error: request.error,
});

/** Open for as long as it is rendered. */
export function Dialog({ title, children, onClose, confirm, closeLabel = "Close" }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();

  useEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    return () => {
      if (opener instanceof HTMLElement) opener.focus();
    };
  }, []);

  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <form
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          confirm?.run();
        }}
      >
        <h2 id={titleId}>{title}</h2>
        {children}
        {confirm?.error && (
          <p role="alert" className="tone-bad">
            {sentence(confirm.error.message)}
          </p>
        )}
        <div className="row end">
          <button type="button" onClick={onClose}>
            {closeLabel}
          </button>
          {confirm && (
            <button className={confirm.danger ? "danger" : "primary"} disabled={confirm.busy}>
              {confirm.label}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}
