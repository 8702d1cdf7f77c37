// Keeps a trace of each shown channel in step with the view: loaded for its window and, while it is
// live, extended by the monitor. Whatever the monitor skips is loaded again, so no spike is lost.

import { Refusal } from "./link.js";
import { Monitor } from "./monitor.js";
import { MAX_TIME, SECOND, between, bounded, later, latest } from "./times.js";
import { Trace, unpack } from "./trace.js";

const MAX_POINTS = 2000; // as in traces.py
const MAX_NUMBERS = 400_000; // of a waterfall
const MAX_PENDING = 2000;

export class Feed {
  traces = new Map();
  refusals = new Map(); // for each channel that could not be loaded, why
  loaded = null; // the window that the traces cover
  newest = null; // the monitor's latest time, and when it came, unless it was there before
  #monitor = null;
  #pending = null; // what the monitor has brought during the load that is under way
  #stale = false;

  constructor(link, view, catalog, complain) {
    Object.assign(this, { link, view, catalog, complain });
  }

  /** Whether the traces are those of the view. */
  get settled() {
    return !this.#pending && !this.#stale && this.#suits(this.loaded, this.#wanted());
  }

  /** Once for each frame of the screen. */
  update(pixels) {
    this.points = Math.min(Math.max(Math.round(pixels), 100), MAX_POINTS);
    const { view } = this;
    const channels = view.mode === "live" ? this.#channels().map((channel) => channel.name) : [];
    if (`${channels} ${this.link.outages}` !== this.#monitor?.purpose) {
      this.#monitor?.close();
      this.#monitor = channels.length
        ? new Monitor(this.link, channels, (news) => this.#receive(news))
        : null;
      if (this.#monitor) this.#monitor.purpose = `${channels} ${this.link.outages}`;
      this.newest = null;
    }
    this.#monitor?.ask(this.#width);
    if (!this.#pending && !this.settled) this.#load(this.#wanted());
  }

  get #width() {
    return Math.max(Math.ceil(this.view.span / this.points), 1);
  }

  #channels() {
    return this.view.channels.map((name) => this.catalog.channels.get(name)).filter(Boolean);
  }

  #wanted() {
    const { mode, span, speed, start, position = this.view.end } = this.view;
    const channels = this.#channels();
    const window = { mode, span, channels, points: this.points, start, end: this.view.end };
    // A paused window still changes if the ring's ends lie within it.
    const ends = channels.map((each) =>
      mode === "paused" && each.newest < window.end ? each.newest : each.dtype,
    );
    window.key = JSON.stringify([
      mode,
      span,
      this.points,
      this.link.outages,
      channels.map((each) => each.name),
      `${ends}`,
    ]);
    if (mode === "live") return { ...window, end: MAX_TIME };
    if (mode === "paused") return window;
    const ahead = Math.min(2 * speed * SECOND, span);
    const points = Math.round(this.points * (1 + ahead / span));
    return {
      ...window,
      points,
      ahead,
      start: bounded(later(position, -span)),
      end: bounded(later(position, ahead)),
    };
  }

  #suits(loaded, wanted) {
    if (loaded?.key !== wanted.key) return false;
    if (wanted.mode === "live") return between(loaded.start, wanted.start) > -wanted.span / 10;
    const moved = between(loaded.end, wanted.end);
    return wanted.mode === "paused" ? moved === 0 : moved >= 0 && moved < wanted.ahead / 2;
  }

  async #load(window) {
    [this.#pending, this.#stale] = [[], false];
    const traces = await Promise.all(
      window.channels.map((channel) => this.#fetch(channel, window)),
    );
    this.traces = new Map(traces.map((trace) => [trace.name, trace]));
    if (window.mode === "live") for (const news of this.#pending) this.#extend(news, true);
    [this.loaded, this.#pending] = [window, null];
  }

  async #fetch({ name, kind, numbers }, { start, end, points }) {
    if (kind === "waterfall")
      points = Math.max(Math.floor(Math.min(points / 2, MAX_NUMBERS / numbers)), 1);
    const read = async (response) => unpack(await response.arrayBuffer()).traces[0];
    try {
      const trace = await this.link.fetch(
        "page/trace",
        { channel: name, start, end, points },
        { read },
      );
      this.refusals.delete(name);
      return trace ?? new Trace(name);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.refusals.set(name, error.message);
      return new Trace(name);
    }
  }

  #receive({ traces, skipped, first, refusal }) {
    if (refusal) return this.complain(refusal.message);
    if (first || skipped || this.#pending?.length > MAX_PENDING) this.#stale = true;
    if (this.#stale) this.#pending &&= [];
    for (const news of traces) {
      if (this.loaded?.mode === "live") this.#extend(news, first);
      this.#pending?.push(news);
      if (!this.newest || news.newest > this.newest.time) {
        this.newest = {
          time: latest(news.newest, this.newest?.time ?? news.newest),
          at: first ? null : performance.now(),
        };
      }
    }
  }

  #extend(news, repeated) {
    const trace = this.traces.get(news.name);
    trace?.extend(news, this.#width);
    trace?.addEvents(news.events, repeated);
    // By its own newest time, which is never later than the view's end will be.
    trace?.forget(later(news.newest, -this.view.span));
  }
}
