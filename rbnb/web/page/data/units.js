// Finds the units of a channel's samples, which depend on their times.

import { MAX_TIME, earliest, latest, parseTime } from "../base/times.js";

/** Returns each `unit` in a channel's listing, with the `first` and `last` time that it holds. */
export function versionsOf({ unit, history }) {
  return (history.length ? history : [{ unit }]).map(({ unit, since, until }) => ({
    unit,
    first: since ? parseTime(since) : -MAX_TIME,
    last: until ? parseTime(until) - 1n : MAX_TIME,
  }));
}

/** Returns the units of a trace's cells from `start` to `end`, in order of time. */
export function unitsIn(channel, trace, start, end) {
  const versions = channel?.versions ?? [];
  if (versions.length === 1) return [versions[0].unit];
  const hasCells = ({ first, last }) =>
    first <= end &&
    last >= start &&
    trace?.within(latest(first, start), earliest(last, end)).length;
  const units = versions.filter(hasCells).map(({ unit }) => unit || null);
  return units.filter((unit, index) => unit !== units[index - 1]);
}

/** Returns the units of these neighbouring cells of a trace. */
export function unitsOf(channel, trace, cells) {
  return unitsIn(channel, trace, trace.timeOf(cells[0].first), trace.timeOf(cells.at(-1).last));
}

export const unitsText = (units) =>
  units.length > 1 ? units.map((unit) => unit ?? "no unit").join(", then ") : units[0];
