import { useId, useRef, useState } from "react";
import type { JobEvent } from "../api/types";
import { FloatLink } from "./FloatLink";
import { AXIS_HEIGHT, type Frame } from "./frame";
import { contains, type History, overlaps } from "./history";
import { LaneLabels } from "./LaneLabels";
import { LaneShapes } from "./LaneShapes";
import { RankLines } from "./RankLines";
import type { Pointable } from "./target";
import { TimeAxis } from "./TimeAxis";
import { type Pointed, Tooltip } from "./Tooltip";
import { useGestures } from "./useGestures";
import type { Zoom } from "./useZoom";

interface Props {
  frame: Frame;
  history: History;
  zoom: Zoom;
  /** Nothing is drawn beyond this time. */
  now: number;
  live: boolean;
  events: JobEvent[];
  selected: JobEvent | undefined;
  onSelect: (seq: number) => void;
}

function Cursor({ frame, time, className }: { frame: Frame; time: number; className: string }) {
  if (!contains(frame.view, time)) return null;
  return <line className={className} x1={frame.x(time)} x2={frame.x(time)} y1={AXIS_HEIGHT - 4} y2={frame.height} />;
}

export function Chart({ frame, history, zoom, now, live, events, selected, onSelect }: Props) {
  const element = useRef<HTMLDivElement>(null);
  const clipId = useId();
  const { handlers, positionOf, dragged, heldHeight } = useGestures(element, frame, zoom);
  const [pointed, setPointed] = useState<Pointed>();
  const rows = [...frame.rows];
  const ranks = rows.map(([lane]) => lane.rank);
  const ranked = history.lanes[0]?.rank !== undefined;

  const pointableIn =
    (rowTop: number): Pointable =>
    (target) => ({
      onPointerEnter: (event) => setPointed({ target, x: positionOf(event), rowTop, view: zoom.chosen }),
      onPointerLeave: () => setPointed(undefined),
      onClick: () => {
        onSelect(target.event);
        if (target.closeUp) zoom.showAround(target.closeUp);
      },
    });

  return (
    <div ref={element} className="chart timeline-chart" style={{ minHeight: heldHeight }} {...handlers}>
      <svg width={frame.width} height={frame.height} aria-hidden>
        <clipPath id={clipId}>
          <rect x={frame.left} width={frame.right - frame.left} height={frame.height} />
        </clipPath>
        {rows.map(
          ([lane, top], index) =>
            (lane.rank ?? index) % 2 === 0 && (
              <rect
                key={lane.key}
                className="lane-band"
                x={frame.left}
                y={top}
                width={frame.right - frame.left}
                height={frame.rowHeight}
              />
            ),
        )}
        {rows.map(
          ([lane, top], index) =>
            index > 0 &&
            lane.rank !== ranks[index - 1] && (
              <line key={lane.key} className="rank-divider" x2={frame.width} y1={top} y2={top} />
            ),
        )}
        <TimeAxis
          view={frame.view}
          range={frame.range}
          width={frame.width}
          top={AXIS_HEIGHT - 4}
          bottom={frame.height}
          labelY={14}
        />
        <g clipPath={`url(#${clipId})`}>
          {live && <Cursor className="cursor-now" frame={frame} time={now} />}
          {selected && <Cursor className="cursor-selected" frame={frame} time={Date.parse(selected.at)} />}
          {ranked && <RankLines frame={frame} events={events} pointable={pointableIn(AXIS_HEIGHT)} />}
          {rows.map(([lane, top]) => (
            <g key={lane.key} className="lane" transform={`translate(0 ${top + frame.barMiddle})`}>
              <LaneShapes frame={frame} lane={lane} now={now} pointable={pointableIn(top)} />
            </g>
          ))}
          {history.floats
            .filter((float) => overlaps(float, frame.view))
            .map((float) => (
              <FloatLink
                key={float.number}
                frame={frame}
                float={float}
                pointable={pointableIn(frame.rows.get(float.to) ?? AXIS_HEIGHT)}
              />
            ))}
        </g>
        {dragged && (
          <rect
            className="dragged"
            x={dragged[0]}
            y={AXIS_HEIGHT}
            width={dragged[1] - dragged[0]}
            height={frame.height - AXIS_HEIGHT}
          />
        )}
        {rows.length === 0 && (
          <text x={(frame.left + frame.right) / 2} y={AXIS_HEIGHT + 34} textAnchor="middle">
            The job had no instance at this time
          </text>
        )}
      </svg>
      <ul aria-label="Instances">
        {rows.map(([lane, top], index) => (
          <LaneLabels key={lane.key} frame={frame} lane={lane} top={top} continues={lane.rank === ranks[index - 1]} />
        ))}
      </ul>
      {pointed && pointed.view === zoom.chosen && !dragged && (
        <Tooltip frame={frame} pointed={pointed} events={events} />
      )}
    </div>
  );
}
