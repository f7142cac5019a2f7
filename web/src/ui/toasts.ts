import { sentence } from "../format/text";
import { Store } from "../hooks/store";

const SHOWN_MS = 5000;

interface Toast {
  id: number;
  text: string;
  failed: boolean;
}

export const toasts = new Store<Toast[]>([]);
let lastId = 0;

export const dismiss = (id: number) => toasts.set(toasts.get().filter((shown) => shown.id !== id));

/** A failure stays until it is dismissed. */
export function toast(text: string, { failed = false } = {}) {
  const id = ++lastId;
  toasts.set([...toasts.get().slice(-2), { id, text, failed }]);
  if (!failed) setTimeout(() => dismiss(id), SHOWN_MS);
}

export const toastError = (error: Error) => toast(sentence(error.message), { failed: true });
