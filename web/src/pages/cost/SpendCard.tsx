import "./cost.css";

import { useQuery } from "@tanstack/react-query";
import { max, range } from "d3-array";
import { scaleBand, scaleLinear } from "d3-scale";
import { useState } from "react";
import { dailyCostQuery } from "../../api/queries";
import type { CostRow } from "../../api/types";
import { money } from "../../format/money";
import { DAY, utcDay } from "../../format/time";
import { useWidth } from "../../hooks/useWidth";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { type CostScope, today } from "./periods";

const HEIGHT = 200;
const [TOP, BOTTOM, LEFT] = [8, HEIGHT - 22, 66];
const LABEL_SPACING = 72;
const WIDEST_BAR = 44;

function SpendChart({ rows, since }: { rows: CostRow[]; since: string | undefined }) {
  const [measured, width] = useWidth();
  const [pointed, setPointed] = useState<CostRow>();
  const days = range(Date.parse(since ?? rows[0]?.key ?? ""), today() + DAY, DAY);
  const x = scaleBand(days, [LEFT, Math.max(width, LEFT)]).padding(0.25);
  const y = scaleLinear(
    [0, max(rows, ({ cost }) => Math.max(cost.total_usd, cost.on_demand_usd ?? 0)) ?? 0],
    [BOTTOM, TOP],
  ).nice(4);
  const barWidth = Math.min(x.bandwidth(), WIDEST_BAR);
  const middleOf = (time: number) => (x(time) ?? 0) + x.bandwidth() / 2;
  const labelEvery = Math.ceil(LABEL_SPACING / Math.max(x.step(), 0.01));
  const bar = (usd: number) => ({
    x: -barWidth / 2,
    width: barWidth,
    y: y(Math.max(usd, 0)),
    height: BOTTOM - y(Math.max(usd, 0)),
    rx: 2,
  });

  return (
    <div className="card-body">
      <div ref={measured} className="chart">
        <svg
          width={width}
          height={HEIGHT}
          role="img"
          aria-label="Spend on each day, beside the on-demand cost. The cost report by day has the figures."
        >
          {y.ticks(4).map((usd) => (
            <g key={usd} transform={`translate(0 ${y(usd)})`}>
              <line className="grid-line" x1={LEFT} x2={width} />
              <text x={LEFT - 8} dy="0.32em" textAnchor="end">
                {money(usd)}
              </text>
            </g>
          ))}
          {days
            .filter((_, index) => (days.length - 1 - index) % labelEvery === 0)
            .map((time) => (
              <text key={time} x={Math.min(middleOf(time), width - 20)} y={HEIGHT - 4} textAnchor="middle">
                {utcDay(time)}
              </text>
            ))}
          {rows.map((row) => (
            <g
              key={row.key}
              transform={`translate(${middleOf(Date.parse(row.key))})`}
              onPointerEnter={() => setPointed(row)}
              onPointerLeave={() => setPointed(undefined)}
            >
              <rect className="spend-day" x={-x.step() / 2} width={x.step()} y={TOP} height={BOTTOM - TOP} />
              <rect className="spend-paid" {...bar(row.cost.total_usd)} />
              <rect className="spend-on-demand" {...bar(row.cost.on_demand_usd ?? 0)} />
            </g>
          ))}
        </svg>
      </div>
      <ul className="legend spend-legend">
        {pointed && (
          <li>
            <strong>{utcDay(pointed.key)}</strong>
          </li>
        )}
        <li>
          <svg width={12} height={12} aria-hidden>
            <rect className="spend-paid" width={12} height={12} rx={2} />
          </svg>
          Spent {pointed && money(pointed.cost.total_usd)}
        </li>
        <li>
          <svg width={12} height={12} aria-hidden>
            <rect className="spend-on-demand" x={0.5} y={0.5} width={11} height={11} rx={2} />
          </svg>
          On-demand {pointed ? money(pointed.cost.on_demand_usd) : "would have cost"}
        </li>
      </ul>
    </div>
  );
}

export function SpendCard({ scope }: { scope: CostScope }) {
  const query = useQuery(dailyCostQuery(scope));
  return (
    <Card title="Spend by day" note="In UTC">
      <Loaded query={query}>
        {({ items }) =>
          items.length === 0 ? <Empty title="Nothing was spent" /> : <SpendChart rows={items} since={scope.since} />
        }
      </Loaded>
    </Card>
  );
}
