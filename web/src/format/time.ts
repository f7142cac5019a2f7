export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS = [
  { large: "d", small: "h", smallSeconds: 3600, perLarge: 24 },
  { large: "h", small: "min", smallSeconds: 60, perLarge: 60 },
  { large: "min", small: "s", smallSeconds: 1, perLarge: 60 },
];

/** At most two units: `0.42 s`, `12 s`, `3 min 20 s`, `9 d 4 h`. */
export function duration(seconds: number): string {
  for (const { large, small, smallSeconds, perLarge } of UNITS) {
    const smalls = Math.round(seconds / smallSeconds);
    if (smalls < perLarge) continue;
    const rest = smalls % perLarge;
    return `${Math.floor(smalls / perLarge)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
  }
  return `${Number(Math.max(seconds, 0).toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0))} s`;
}

/** For a length that ticks on the page, where fractions would flicker. */
export const elapsed = (from: string, to: number) => duration(Math.floor((to - Date.parse(from)) / SECOND));

export function ago(time: string, now: number): string {
  const age = now - Date.parse(time);
  if (age < SECOND) return "just now";
  const unit = [DAY, HOUR, MINUTE].find((length) => age >= length) ?? SECOND;
  return `${duration((Math.floor(age / unit) * unit) / SECOND)} ago`;
}

function formatter(options: Intl.DateTimeFormatOptions) {
  const format = new Intl.DateTimeFormat("en-US", { hourCycle: "h23", ...options });
  return (time: string | number) => format.format(new Date(time));
}

const TO_THE_MINUTE = { hour: "2-digit", minute: "2-digit" } as const;
const TO_THE_SECOND = { ...TO_THE_MINUTE, second: "2-digit" } as const;
const DATE = { month: "short", day: "numeric" } as const;

export const day = formatter(DATE);
export const utcDay = formatter({ ...DATE, timeZone: "UTC" });
export const clockMinute = formatter(TO_THE_MINUTE);
export const clock = formatter(TO_THE_SECOND);
export const clockMillisecond = formatter({ ...TO_THE_SECOND, fractionalSecondDigits: 3 });
export const dayAndClock = formatter({ ...DATE, ...TO_THE_SECOND });
export const fullTime = formatter({ year: "numeric", ...DATE, ...TO_THE_SECOND, timeZoneName: "short" });
