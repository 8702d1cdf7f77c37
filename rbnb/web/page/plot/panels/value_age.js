// Works out how old a value in a legend is, if it is not from the time that the legend is for.

import { SECOND, between, latest, lengthText } from "../../base/times.js";

const SAME_END = 1 / 20; // a paused window's last value has no age within this share of it
// While live, samples come late and in bursts, so a value is given an age only after this long. The
// `most` applies where the channel's rate is not known.
const LATENESS = { least: SECOND, usual: 5 * SECOND, most: 60 * SECOND };

/** Returns a channel's last `cell` in the window, and its `age` as text if the data stopped. */
export function lastCellOf({ view, traces, catalog, loader }, name) {
  const trace = traces.get(name);
  const [cell, next] = trace?.beside(view.end) ?? [];
  if (!cell || (next && !next.gapBefore && view.mode !== "live")) return { cell };
  const since = (time) => between(trace.timeOf(cell.last), time);
  const isOver = (time, allowed) => since(time) > Math.max(allowed, trace.longestStep);
  if (view.mode !== "live") {
    const stopped = isOver(view.end, SAME_END * view.span);
    return { cell, age: stopped && `${lengthText(since(view.end), 2)} earlier` };
  }
  const hasKnownRate = trace.cells.length > 1 && !catalog.channels.get(name)?.computed;
  const most = hasKnownRate ? LATENESS.usual : LATENESS.most;
  const allowed = Math.min(Math.max(view.span / 2, LATENESS.least), most);
  // A live window stops when all its channels do, so compare with the clock too.
  const now = latest(view.end, loader.connection.now);
  const stopped = isOver(view.end, allowed) || isOver(now, Math.max(allowed, LATENESS.usual));
  return { cell, age: stopped && `${lengthText(since(now), 2)} ago` };
}

/** Returns a cell's distance from the cursor's time as text, or "" if it is at most `same`. */
export function offsetText(trace, cell, time, same) {
  const since = between(trace.timeOf(cell.last), time);
  const until = between(time, trace.timeOf(cell.first));
  const distance = Math.max(since, until);
  if (distance <= same) return "";
  return `${lengthText(distance, 2)} ${since > 0 ? "earlier" : "later"}`;
}
