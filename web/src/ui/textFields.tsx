import { Field } from "./Field";

interface TextForm<Name extends string> {
  typed: Partial<Record<Name, string>>;
  errorOf: (name: Name) => string | undefined;
  onType: (name: Name, text: string) => void;
}

/** The controls of a form whose values stay as they were typed, for opcenter to read. */
export function textFields<Name extends string>({ typed, errorOf, onType }: TextForm<Name>) {
  const bound = (name: Name) => ({
    name,
    value: typed[name] ?? "",
    spellCheck: false,
    autoCapitalize: "off",
    onChange: (event: { target: { value: string } }) => onType(name, event.target.value),
  });
  const input = (name: Name, label: string, placeholder: string | number | undefined, hint?: string) => (
    <Field label={label} hint={hint} error={errorOf(name)}>
      {(control) => <input {...control} {...bound(name)} placeholder={placeholder?.toString()} />}
    </Field>
  );
  const lines = (name: Name, label: string, placeholder: string | undefined, hint: string) => (
    <Field label={label} hint={hint} error={errorOf(name)}>
      {(control) => <textarea {...control} {...bound(name)} className="mono" rows={3} placeholder={placeholder} />}
    </Field>
  );
  const select = (name: Name, label: string, usual: string | null | undefined, choices: string[]) => (
    <Field label={label} error={errorOf(name)}>
      {(control) => (
        <select {...control} {...bound(name)}>
          <option value="">{usual ? `${usual} (default)` : "Default"}</option>
          {choices
            .filter((choice) => choice !== usual)
            .map((choice) => (
              <option key={choice}>{choice}</option>
            ))}
        </select>
      )}
    </Field>
  );
  return { bound, input, lines, select };
}
