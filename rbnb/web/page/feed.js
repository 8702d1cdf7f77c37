// Keeps a trace of each shown channel in step with the view: loaded for its window and, while it is
// live, extended by the monitor. Whatever the monitor skips is loaded again, so no spike is lost.
// Computed channels have a feed of their own, and this one shows its traces among the others.

import { ComputedFeed } from "./computed_feed.js";
import { Refusal, pause } from "./link.js";
import { Monitor } from "./monitor.js";
import { complain } from "./notice.js";
import { clamp } from "./numbers.js";
import { MAX_TIME, SECOND, between, bounded, later } from "./times.js";
import { MAX_POINTS, Trace } from "./trace.js";
import { fetchTrace, suits, windowOf } from "./windows.js";

const MAX_PENDING = 2000;
const LEAST_PLAY_PERIOD_MS = 50;
const WILDLY_AHEAD = 5 * SECOND;
const FEW_LINES = 4; // more of them move smoothly only with cells of two pixels

export class Feed {
  traces = new Map();
  loaded = null; // the window that the stored channels' traces cover
  #stored = new Map(); // those traces
  #refusals = new Map(); // for each stored channel that could not be loaded, why
  #computed;
  #points = MAX_POINTS;
  #monitor = null;
  #monitored = "";
  #heard = new Map(); // each channel's latest time, and when it came, unless it was there before
  #pending = null; // what the monitor has brought during the load that is under way
  #stale = false;

  constructor(link, view, catalog, computed) {
    Object.assign(this, { link, view, catalog });
    this.#computed = new ComputedFeed(computed);
    for (const part of [computed, this.#computed])
      part.addEventListener("change", () => this.#gather());
  }

  /** Whether the traces are those of the view. */
  get settled() {
    return !this.#pending && !this.#due && this.#computed.settled;
  }

  /** How far play may go, or null. It waits for plugins only if there is nothing else to show. */
  get playable() {
    if (!this.#channels.length && this.#computed.channels.length) return this.#computed.playable;
    return this.loaded?.mode === "playing" ? this.loaded.end : null;
  }

  /** What live follows: the newest sample, unless that is in the future and others are current. */
  get edge() {
    const age = ({ time }) => between(time, this.link.now);
    const inputs = this.#computed.channels
      .filter((channel) => channel.samples)
      .map(({ newest, moved }) => ({ time: newest, at: moved }));
    const known = [...this.#newest, ...inputs].sort((a, b) => between(a.time, b.time));
    const sane = known.find((each) => age(each) > -WILDLY_AHEAD);
    return sane && (this.link.isRecent(sane.time) || age(sane) < this.view.span) ? sane : known[0];
  }

  /** Why a channel could not be loaded. */
  refusalOf(name) {
    const stored = this.catalog.channels.get(name)?.computed === false;
    return stored ? this.#refusals.get(name) : this.#computed.refusalOf(name);
  }

  hintOf(name) {
    return this.#computed.hintOf(name);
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
    if (!this.#pending && this.#due) this.#load(this.#wanted());
    this.#computed.update(this.#points);
  }

  get #due() {
    return this.#stale || !suits(this.loaded, this.#wanted());
  }

  get #width() {
    return Math.max(Math.ceil(this.view.span / this.#points), 1);
  }

  /** The stored ones. */
  get #channels() {
    const channels = this.view.channels.map((name) => this.catalog.channels.get(name));
    return channels.filter((channel) => channel && !channel.computed);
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

  #wanted() {
    const window = windowOf(this.view, this.#channels, this.#points, this.#identity);
    const { mode, span, channels, points, end } = window;
    // A paused window may still fill.
    if (mode === "paused")
      window.key += channels.map(({ newest }) => (newest <= end ? newest : ""));
    if (mode !== "live") return window;
    const edge = this.edge?.time;
    const ahead = this.#newest.some(({ time }) => time > edge); // which the monitor does not help
    return ahead
      ? { ...window, points: 2 * points, end: bounded(later(end, span)), slack: span / 2 }
      : { ...window, end: MAX_TIME };
  }

  #gather() {
    const traces = [...this.#stored.values(), ...this.#computed.traces];
    this.traces = new Map(traces.map((trace) => [trace.name, trace]));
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
        traces[index].rescue(this.#stored.get(name), window.start);
    });
    [this.#stored, this.loaded] = [new Map(traces.map((trace) => [trace.name, trace])), window];
    this.#gather();
    for (const news of this.#pending) this.#extend(news, false);
    this.#pending = null;
  }

  async #fetch(channel, window) {
    const { name } = channel;
    try {
      const { trace } = await fetchTrace(this.link.fetch.bind(this.link), channel, window);
      this.#refusals.delete(name);
      return trace;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#refusals.set(name, error.message);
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
    const trace = this.#stored.get(news.name);
    if (!trace || this.loaded.mode !== "live" || news.origin >= this.loaded.end) return;
    trace.extend(news, this.#width);
    trace.addEvents(news.events, first);
    trace.forget(later(this.view.start, -this.view.span / 10));
  }
}
