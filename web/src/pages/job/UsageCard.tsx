import { hasEnded } from "../../api/jobState";
import type { Subject } from "../../api/types";
import { parseSize, rounded, size } from "../../format/numbers";
import type { Zoom } from "../../timeline/useZoom";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { NoSamples } from "./NoSamples";
import { cpusAskedFor, memoryAskedFor, sizeVaries } from "./sizes";
import { UsageChart } from "./UsageChart";
import { useUsage } from "./useUsage";

const cpus = (value: number) => rounded(Number(value.toFixed(3)));

export function UsageCard({ job, zoom }: { job: Subject; zoom: Zoom }) {
  const usage = useUsage(job, zoom);
  const memory = parseSize(job.size.memory);
  const when = hasEnded(job) ? "at the end" : "now";

  return (
    <Card title="CPU and memory" note={zoom.chosen && "Zoomed with the timeline"}>
      {sizeVaries(job) && (
        <dl className="card-body row size-now">
          <div>
            <dt className="muted small">CPUs {when}</dt>
            <dd>
              <strong>{job.size.cpus}</strong> <span className="muted small">(asked for {cpusAskedFor(job.spec)})</span>
            </dd>
          </div>
          <div>
            <dt className="muted small">Memory {when}</dt>
            <dd>
              <strong>{size(memory)}</strong>{" "}
              <span className="muted small">(asked for {memoryAskedFor(job.spec)})</span>
            </dd>
          </div>
        </dl>
      )}
      <Loaded query={usage}>
        {({ points, peak_cpus: peakCpus, peak_memory_bytes: peakMemory }) =>
          peakMemory == null ? (
            <NoSamples job={job} />
          ) : (
            <div className="card-body stack">
              <UsageChart
                name="CPUs"
                points={points}
                view={zoom.view}
                value={(point) => point.cpus}
                peak={peakCpus ?? 0}
                limit={job.size.cpus}
                format={cpus}
              />
              <UsageChart
                name="Memory"
                points={points}
                view={zoom.view}
                value={(point) => point.memory_bytes}
                peak={peakMemory}
                limit={memory}
                format={size}
              />
            </div>
          )
        }
      </Loaded>
    </Card>
  );
}
