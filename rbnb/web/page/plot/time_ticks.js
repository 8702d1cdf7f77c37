// Chooses round times for the time axis, by the clock and the calendar of the view's zone.

import {
  DAY,
  HOUR,
  MILLISECOND,
  MINUTE,
  SECOND,
  clockFields,
  later,
  offsetAt,
  remainder,
  zoneText,
} from "../base/times.js";

const MONTH = 30 * DAY;
const STEPS = [
  ...Array.from({ length: 9 }, (_, power) => [1, 2, 5].map((each) => each * 10 ** power)).flat(),
  ...[1, 2, 5, 10, 15, 30].map((each) => each * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((each) => each * MINUTE),
  ...[1, 2, 3, 6, 12].map((each) => each * HOUR),
  ...[1, 2, 7, 14].map((each) => each * DAY),
  ...[1, 3, 6, 12, 60, 240, 1200].map((each) => each * MONTH),
];

/** Returns up to about `most` ticks, and as `context` the date and zone that their labels omit. */
export function ticksIn(view, most) {
  const { start, span, zone } = view;
  const step = STEPS.find((each) => span / each <= most) ?? STEPS.at(-1);
  const offset = offsetAt(start, zone);
  const ticks = [];
  for (const wall of roundTimes(later(start, offset), step)) {
    // Steps of up to an hour stay round when the clocks change, and longer ones must follow them.
    const time = later(wall, step > HOUR ? -offsetAt(later(wall, -offset), zone) : -offset);
    const place = view.placeOf(time);
    if (place > 1) break;
    if (place >= 0) ticks.push({ place, label: label(clockFields(time, zone), step) });
  }
  const { date, clock } = clockFields(start, zone);
  const context = step < SECOND ? `${date} ${clock.slice(0, 5)}` : date;
  return { ticks, context: `${context} ${zoneText(start, zone)}` };
}

/** Yields multiples of `step` without end, starting with the last one at or before `from`. */
function* roundTimes(from, step) {
  if (step < MONTH)
    for (let time = from - remainder(from, BigInt(step)); ; time = later(time, step)) yield time;
  const [year, month] = clockFields(from, "utc").date.split("-").map(Number);
  const months = step / MONTH;
  for (let count = Math.floor((12 * year + month - 1) / months) * months; ; count += months) {
    yield BigInt(Date.UTC(Math.floor(count / 12), count % 12)) * BigInt(MILLISECOND);
  }
}

function label({ date, clock, decimals }, step) {
  if (step >= MONTH) return date.slice(0, step >= 12 * MONTH ? 4 : 7);
  if (step >= DAY || (step >= MINUTE && clock === "00:00:00")) return date;
  if (step >= SECOND) return clock.slice(0, step >= MINUTE ? 5 : 8);
  return `:${clock.slice(6)}.${decimals.slice(0, 10 - `${step}`.length)}`;
}
