import { Field } from "./Field";

interface Props {
  label: string;
  hint?: string;
  whole?: boolean;
  /** As it is typed, since empty is not zero. */
  value: string;
  onChange: (typed: string) => void;
}

export function NumberField({ label, hint, whole, value, onChange }: Props) {
  return (
    <Field label={label} hint={hint}>
      {(control) => (
        <input
          {...control}
          type="number"
          min={0}
          step={whole ? undefined : "any"}
          value={value}
          onChange={(event) => onChange(event.target.value)}
        />
      )}
    </Field>
  );
}
