// Says when a value in a legend is not from the moment that the legend is for.

import { SECOND, between, latest, lengthText } from "../times.js";

const SAME_END = 1 / 20; // of a window that is not live
// While live, samples come late and in bursts. Where their pace is not known, more so.
const LATENESS = { least: SECOND, usual: 5 * SECOND, most: 60 * SECOND };

/** A channel's last `cell` at the window's end, and its `age` as text if no more have come since. */
export function lastOf({ view, traces, catalog, feed }, name) {
  const trace = traces.get(name);
  const [cell, next] = trace?.beside(view.end) ?? [];
  if (!cell || (next && !next.broken && view.mode !== "live")) return { cell };
  const since = (time) => between(trace.timeOf(cell.last), time);
  const isOver = (time, allowed) => since(time) > Math.max(allowed, trace.longestStep);
  if (view.mode !== "live") {
    const stopped = isOver(view.end, SAME_END * view.span);
    return { cell, age: stopped && `${lengthText(since(view.end), 2)} earlier` };
  }
  const isPaced = trace.cells.length > 1 && !catalog.channels.get(name)?.computed;
  const most = isPaced ? LATENESS.usual : LATENESS.most;
  const allowed = Math.min(Math.max(view.span / 2, LATENESS.least), most);
  // The window stops when all its channels do, so the clock is asked too.
  const now = latest(view.end, feed.link.now);
  const stopped = isOver(view.end, allowed) || isOver(now, Math.max(allowed, LATENESS.usual));
  return { cell, age: stopped && `${lengthText(since(now), 2)} ago` };
}

/** How far a cell is from the cursor's time, as text, unless that is at most `same`. */
export function offsetText(trace, cell, time, same) {
  const since = between(trace.timeOf(cell.last), time);
  const until = between(time, trace.timeOf(cell.first));
  const distance = Math.max(since, until);
  if (distance <= same) return "";
  return `${lengthText(distance, 2)} ${since > 0 ? "earlier" : "later"}`;
}
