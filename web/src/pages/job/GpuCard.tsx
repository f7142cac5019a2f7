import { max } from "d3-array";
import type { Subject, UsagePoint } from "../../api/types";
import { percent, size } from "../../format/numbers";
import { gpusInWords } from "../../format/text";
import type { Zoom } from "../../timeline/useZoom";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { NoSamples } from "./NoSamples";
import { UsageChart } from "./UsageChart";
import { useUsage } from "./useUsage";

export function GpuCard({ job, zoom }: { job: Subject; zoom: Zoom }) {
  const usage = useUsage(job, zoom);
  const asked = gpusInWords(job.spec.gpus, job.spec.gpu_model);
  return (
    <Card title="GPUs" note={zoom.chosen ? "Zoomed with the timeline" : asked}>
      <Loaded query={usage}>
        {({ points }) => {
          const measured = points.filter((point) => point.gpu_busy != null);
          // A zoom may be to a stretch in which the job did not run.
          if (measured.length === 0 && !zoom.chosen) return <NoSamples job={job} />;
          const chart = (value: (point: UsagePoint) => number) => ({
            points: measured,
            view: zoom.view,
            value,
            peak: max(measured, value) ?? 0,
          });
          return (
            <div className="card-body columns gpu-charts">
              <UsageChart name="GPU use" {...chart((point) => point.gpu_busy ?? 0)} limit={1} format={percent} />
              <UsageChart name="GPU memory" {...chart((point) => point.gpu_memory_bytes ?? 0)} format={size} />
            </div>
          );
        }}
      </Loaded>
    </Card>
  );
}
