import { serverNow } from "../../api/clock";
import { DAY } from "../../format/time";

export const PERIODS = [
  ["1d", "Today"],
  ["7d", "7 days"],
  ["30d", "30 days"],
  ["90d", "90 days"],
  ["all", "All time"],
] as const;
type PeriodName = (typeof PERIODS)[number][0];

/** Days are UTC's, as they are in opcenter's reports. */
export const today = () => Math.floor(serverNow() / DAY) * DAY;

export const periodStart = (period: PeriodName) =>
  period === "all" ? undefined : new Date(today() - (parseInt(period) - 1) * DAY).toISOString();

/** Which charges a report counts. */
export interface CostScope {
  since: string | undefined;
  user?: string;
  tag?: string;
}
