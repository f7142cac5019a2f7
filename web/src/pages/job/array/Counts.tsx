import { JOB_STATES, totalOf } from "../../../api/jobState";
import type { JobState, StateCounts } from "../../../api/types";
import { count } from "../../../format/numbers";
import { capitalized } from "../../../format/text";
import { STATE_LOOKS } from "../../../ui/Badge";

interface Props {
  counts: StateCounts;
  value: JobState | undefined;
  onChange: (state: JobState | undefined) => void;
}

/** The filter, and the grid's legend too. */
export function Counts({ counts, value, onChange }: Props) {
  return (
    <div className="row task-counts" role="group" aria-label="Tasks to list">
      <button aria-pressed={!value} onClick={() => onChange(undefined)}>
        All <strong>{count(totalOf(counts))}</strong>
      </button>
      {JOB_STATES.filter((state) => state === value || counts[state]).map((state) => {
        const { icon: Icon } = STATE_LOOKS[state];
        return (
          <button key={state} aria-pressed={state === value} onClick={() => onChange(state)}>
            <span className="square" data-state={state}>
              {state !== "queued" && <Icon />}
            </span>
            {capitalized(state)} <strong>{count(counts[state] ?? 0)}</strong>
          </button>
        );
      })}
    </div>
  );
}
