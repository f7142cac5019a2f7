import type { ServiceInfo } from "../../api/types";
import { textFields } from "../../ui/textFields";
import type { Draft, Switch, TextField } from "./draft";

export interface DraftProps {
  draft: Draft;
  info: ServiceInfo;
  errorOf: (field: keyof Draft) => string | undefined;
  onChange: (change: Partial<Draft>) => void;
}

export const draftControls = ({ draft, errorOf, onChange }: DraftProps) => ({
  ...textFields<TextField>({ typed: draft, errorOf, onType: (name, text) => onChange({ [name]: text }) }),
  checkbox: (name: Switch, label: string) => (
    <label className="choice">
      <input
        type="checkbox"
        checked={draft[name] ?? false}
        onChange={(event) => onChange({ [name]: event.target.checked })}
      />
      {label}
    </label>
  ),
});
