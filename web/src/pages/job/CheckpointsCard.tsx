import { useQuery } from "@tanstack/react-query";
import { hasEnded, nounOf } from "../../api/jobState";
import { checkpointsQuery } from "../../api/queries";
import type { Checkpoint, Subject } from "../../api/types";
import { size } from "../../format/numbers";
import { capitalized } from "../../format/text";
import { duration } from "../../format/time";
import { useLocalPaging } from "../../hooks/usePaging";
import { Ago } from "../../ui/Ago";
import { Badge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { Pager } from "../../ui/Pager";
import { type Column, Table } from "../../ui/Table";
import { twoLines } from "../../ui/twoLines";

const TONES = { kept: "good", expired: "neutral", abandoned: "bad" } as const;

function sizeOf({ size_bytes: bytes, gpu_bytes: gpuBytes, cooperative }: Checkpoint) {
  if (cooperative) return twoLines(size(bytes), "Files only");
  return gpuBytes ? twoLines(size(bytes), `GPU ${size(gpuBytes)}`) : size(bytes);
}

const pauseOf = ({ pause_seconds: seconds, gpu_seconds: gpuSeconds }: Checkpoint) =>
  gpuSeconds ? twoLines(duration(seconds), `GPU ${duration(gpuSeconds)}`) : duration(seconds);

function stateOf({ state, proof }: Checkpoint) {
  if (state === "kept" && proof === "proven") return <Badge tone="good">Kept, proven</Badge>;
  if (state === "kept" && proof === "failed") return <Badge tone="bad">Kept, failed its trial</Badge>;
  return <Badge tone={TONES[state]}>{capitalized(state)}</Badge>;
}

const COLUMNS: Column<Checkpoint>[] = [
  { title: "No.", cell: (it) => it.number },
  { title: "Taken", cell: (it) => <Ago time={it.taken_at} /> },
  { title: "Cause", optional: true, cell: (it) => capitalized(it.trigger) },
  { title: "Size", kind: "number", cell: sizeOf },
  { title: "Written", kind: "number", optional: true, cell: (it) => size(it.written_bytes) },
  { title: "Pause", kind: "number", optional: true, cell: pauseOf },
  { title: "State", kind: "end", cell: stateOf },
];

export function CheckpointsCard({ job }: { job: Subject }) {
  const paging = useLocalPaging();
  const query = useQuery(checkpointsQuery(job, paging.cursor));
  return (
    <Card title="Checkpoints">
      <Loaded query={query}>
        {({ items, next }) =>
          items.length === 0 ? (
            <Empty title={hasEnded(job) ? `The ${nounOf(job)} needed none` : "None yet"} />
          ) : (
            <>
              <Table
                label="Checkpoints"
                columns={COLUMNS}
                rows={items}
                rowKey={(it) => `${it.generation}-${it.number}`}
              />
              <Pager paging={paging} next={next} />
            </>
          )
        }
      </Loaded>
    </Card>
  );
}
