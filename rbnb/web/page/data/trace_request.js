// Decides which window of time to load for a view, and fetches a channel's trace for it.

import { MAX_TIME, SECOND, after, between, bounded, later } from "../base/times.js";
import { Trace, unpack } from "./trace.js";

const SECONDS_AHEAD = 2; // how many seconds of play are loaded in advance

/**
 * Returns the window to load for this view.
 *
 * It must be loaded again once its end is more than `slack` behind the wanted end, or once the
 * wanted `key` differs. The key includes the `identity` of the channels.
 */
export function windowOf(view, channels, points, identity) {
  const { mode, span, speed, start, end, position } = view;
  const window = { mode, span, channels, points, start, end, shown: MAX_TIME, slack: 0 };
  window.key = `${mode} ${span} ${points} ${identity}`;
  if (mode !== "playing") return window;
  const [shown, ahead] = [position ?? end, Math.min(SECONDS_AHEAD * SECOND * speed, span)];
  return {
    ...window,
    shown,
    slack: ahead / 2,
    points: Math.round(points * (1 + ahead / span)),
    start: bounded(later(shown, -span)),
    end: bounded(later(shown, ahead)),
  };
}

/** Whether the window that is loaded will do for the one that is wanted. */
export function isUpToDate(loaded, wanted) {
  if (loaded?.key !== wanted.key) return false;
  const moved = between(loaded.end, wanted.end);
  const jitter = wanted.mode === "live" ? wanted.span / 10 : 0;
  const covered = between(loaded.start, wanted.start) >= -jitter;
  return covered && moved >= -jitter && moved <= wanted.slack;
}

/**
 * Returns the channel's `trace`, and as `found` what its samples say about the channel.
 *
 * `fetch` works like `Connection.fetch`.
 */
export async function fetchTrace(fetch, { name, kind, numbers }, { start, end, shown, points }) {
  if (kind === "waterfall") points = Math.ceil(points / 2);
  const query = { channel: name, start, end: after(end), shown: after(shown), points, numbers };
  const read = async (response) => unpack(await response.arrayBuffer());
  const { traces, found } = await fetch("page/trace", query, { read });
  return { trace: traces[0] ?? new Trace(name), found };
}
