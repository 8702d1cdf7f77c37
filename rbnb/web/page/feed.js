// Keeps a trace of each shown channel in step with the view: loaded for its window and, while it is
// live, extended by the monitor. Whatever the monitor skips is loaded again, so no spike is lost.

import { Refusal, pause } from "./link.js";
import { Monitor } from "./monitor.js";
import { complain } from "./notice.js";
import { clamp } from "./numbers.js";
import { MAX_TIME, SECOND, between, bounded, later } from "./times.js";
import { MAX_POINTS, Trace, unpack } from "./trace.js";

const MAX_PENDING = 2000;
const SECONDS_AHEAD = 2; // of play
const LEAST_PLAY_PERIOD_MS = 50;
const WILDLY_AHEAD = 5 * SECOND;
const FEW_LINES = 4; // more of them move smoothly only with cells of two pixels

export class Feed {
  traces = new Map();
  refusals = new Map(); // for each channel that could not be loaded, why
  loaded = null; // the window that the traces cover
  #points = MAX_POINTS;
  #monitor = null;
  #monitored = "";
  #heard = new Map(); // each channel's latest time, and when it came, unless it was there before
  #pending = null; // what the monitor has brought during the load that is under way
  #stale = false;

  constructor(link, view, catalog) {
    Object.assign(this, { link, view, catalog });
  }

  /** Whether the traces are those of the view. */
  get settled() {
    return !this.#pending && !this.#stale && this.#suits(this.loaded, this.#wanted());
  }

  /** What live follows: the newest sample, unless that is in the future and others are current. */
  get edge() {
    const age = ({ time }) => between(time, this.link.now);
    const known = this.#newest.sort((a, b) => between(a.time, b.time));
    const sane = known.find((each) => age(each) > -WILDLY_AHEAD);
    return sane && (this.link.isRecent(sane.time) || age(sane) < this.view.span) ? sane : known[0];
  }

  /** Once for each frame of the screen. */
  update(pixels) {
    const lines = this.#channels.filter(({ kind }) => kind === "lines");
    const many = lines.reduce((sum, channel) => sum + channel.numbers, 0) > FEW_LINES;
    const cells = many && this.view.mode !== "paused" ? pixels / 2 : pixels;
    this.#points = clamp(Math.round(cells), 100, MAX_POINTS);
    const monitored = this.view.mode === "live" ? this.#identity : "";
    if (monitored !== this.#monitored) {
      const names = monitored ? this.#channels.map((channel) => channel.name) : [];
      this.#monitor?.close();
      this.#monitor = names.length
        ? new Monitor(this.link, names, (news) => this.#receive(news))
        : null;
      [this.#monitored, this.#heard] = [monitored, new Map()];
    }
    this.#monitor?.ask(this.#width);
    if (!this.#pending && !this.settled) this.#load(this.#wanted());
  }

  get #width() {
    return Math.max(Math.ceil(this.view.span / this.#points), 1);
  }

  get #channels() {
    return this.view.channels.map((name) => this.catalog.channels.get(name)).filter(Boolean);
  }

  /** When this changes, nothing that was loaded or heard can be relied on. */
  get #identity() {
    return JSON.stringify([
      this.link.outages,
      this.#channels.map(({ name, epoch, dtype }) => [name, epoch, dtype]),
    ]);
  }

  get #newest() {
    const listed = (channel) => (channel.samples ? { time: channel.newest, at: null } : []);
    return this.#channels.flatMap((channel) => this.#heard.get(channel.name) ?? listed(channel));
  }

  /** The window to load. It is loaded again once its end is `slack` behind the wanted one. */
  #wanted() {
    const { mode, span, speed, start, end, position } = this.view;
    const [channels, points] = [this.#channels, this.#points];
    const window = { mode, span, channels, points, start, end, shown: MAX_TIME, slack: 0 };
    window.key = `${mode} ${span} ${points} ${this.#identity}`;
    if (mode === "paused") {
      window.key += channels.map(({ newest }) => (newest < end ? newest : "")); // it may still fill
      return window;
    }
    if (mode === "live") {
      const edge = this.edge?.time;
      const ahead = this.#newest.some(({ time }) => time > edge); // which the monitor does not help
      return ahead
        ? { ...window, points: 2 * points, end: bounded(later(end, span)), slack: span / 2 }
        : { ...window, end: MAX_TIME };
    }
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

  #suits(loaded, wanted) {
    if (loaded?.key !== wanted.key) return false;
    const moved = between(loaded.end, wanted.end);
    const jitter = wanted.mode === "live" ? wanted.span / 10 : 0;
    return (
      between(loaded.start, wanted.start) >= -jitter && moved >= -jitter && moved <= wanted.slack
    );
  }

  async #load(window) {
    [this.#pending, this.#stale] = [[], false];
    const rested = pause(window.mode === "playing" ? LEAST_PLAY_PERIOD_MS : 0);
    const traces = await Promise.all(
      window.channels.map((channel) => this.#fetch(channel, window)),
    );
    await rested;
    window.channels.forEach(({ name, epoch }, index) => {
      const same = this.loaded?.channels.some((each) => each.name === name && each.epoch === epoch);
      if (same && traces[index].truncated)
        traces[index].rescue(this.traces.get(name), window.start);
    });
    [this.traces, this.loaded] = [new Map(traces.map((trace) => [trace.name, trace])), window];
    for (const news of this.#pending) this.#extend(news, false);
    this.#pending = null;
  }

  async #fetch({ name, kind, numbers }, { start, end, shown, points }) {
    if (kind === "waterfall") points = Math.ceil(points / 2);
    const query = { channel: name, start, end, shown, points, numbers };
    const read = async (response) => unpack(await response.arrayBuffer()).traces[0];
    try {
      const trace = await this.link.fetch("page/trace", query, { read });
      this.refusals.delete(name);
      return trace ?? new Trace(name);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.refusals.set(name, error.message);
      return new Trace(name);
    }
  }

  #receive({ traces, skipped, first, refusal }) {
    if (refusal) return complain(refusal.message);
    const wentBack = traces.some((news) => news.newest < this.#heard.get(news.name)?.time);
    if (first || skipped || wentBack || this.#pending?.length > MAX_PENDING) this.#stale = true;
    if (this.#stale) this.#pending &&= [];
    for (const news of traces) {
      this.#heard.set(news.name, { time: news.newest, at: first ? null : performance.now() });
      this.#extend(news, first);
      this.#pending?.push(news);
    }
  }

  #extend(news, first) {
    const trace = this.traces.get(news.name);
    if (!trace || this.loaded.mode !== "live" || news.origin >= this.loaded.end) return;
    trace.extend(news, this.#width);
    trace.addEvents(news.events, first);
    trace.forget(later(this.view.start, -this.view.span / 10));
  }
}
