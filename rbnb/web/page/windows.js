// The window of time that a trace is loaded for, and its loading.

import { MAX_TIME, SECOND, after, between, bounded, later } from "./times.js";
import { Trace, unpack } from "./trace.js";

const SECONDS_AHEAD = 2; // of play

/**
 * What to load for this view. It is loaded again once its end is `slack` behind the wanted one, or
 * its `key` is another. That holds the `identity` of the channels.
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

export function suits(loaded, wanted) {
  if (loaded?.key !== wanted.key) return false;
  const moved = between(loaded.end, wanted.end);
  const jitter = wanted.mode === "live" ? wanted.span / 10 : 0;
  const covered = between(loaded.start, wanted.start) >= -jitter;
  return covered && moved >= -jitter && moved <= wanted.slack;
}

/** The `trace`, and as `found` what its samples say of the channel. `fetch` is like a link's. */
export async function fetchTrace(fetch, { name, kind, numbers }, { start, end, shown, points }) {
  if (kind === "waterfall") points = Math.ceil(points / 2);
  const query = { channel: name, start, end: after(end), shown: after(shown), points, numbers };
  const read = async (response) => unpack(await response.arrayBuffer());
  const { traces, found } = await fetch("page/trace", query, { read });
  return { trace: traces[0] ?? new Trace(name), found };
}
