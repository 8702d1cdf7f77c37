// Keeps a trace of each channel in the view loaded for the view's window.

import { showNotice } from "../base/dom.js";
import { clamp } from "../base/numbers.js";
import { MAX_TIME, between, bounded, later } from "../base/times.js";
import { ComputedLoader } from "./computed_loader.js";
import { refusalText, sleep } from "./connection.js";
import { Monitor } from "./monitor.js";
import { MAX_POINTS, Trace } from "./trace.js";
import { fetchTrace, isUpToDate, windowOf } from "./trace_request.js";

const MAX_BUFFERED = 2000;
const LEAST_PLAY_PERIOD_MS = 50;
const FEW_LINES = 4; // more of them move smoothly only with cells of two pixels

/**
 * Loads the stored channels' traces, and while live extends them from a `Monitor`.
 *
 * Whatever the monitor skips is loaded again, so no spike is lost. Late samples, backfills and
 * hiding change a channel's `revision` in the listing, so the window is loaded again too. Computed
 * channels are loaded by a `ComputedLoader`, and `traces` has both kinds.
 */
export class TraceLoader {
  traces = new Map();
  loaded = null; // the window that the stored channels' traces cover
  #stored = new Map(); // the stored channels' traces, by name
  #refusals = new Map(); // for each stored channel that could not be loaded, why
  #computed;
  #points = MAX_POINTS;
  #monitor = null;
  #monitored = "";
  // For each channel, the `time` to follow and `at` which moment it arrived (null for the first
  // message). Also when the monitor was last `heard` on it, and whether of a `future` time.
  #latest = new Map();
  #buffered = null; // what the monitor has brought during the load that is under way
  #stale = false;

  constructor(connection, view, catalog, computed) {
    Object.assign(this, { connection, view, catalog });
    this.#computed = new ComputedLoader(computed);
    for (const part of [catalog, computed, this.#computed])
      part.addEventListener("change", () => this.#collectTraces());
  }

  /** Whether all traces are loaded for the present view. */
  get settled() {
    return !this.#buffered && !this.#due && this.#computed.settled;
  }

  /**
   * The time up to which data is loaded for play, or null.
   *
   * Play waits for plugins only if there is no stored channel to show.
   */
  get playable() {
    if (!this.#channels.length && this.#computed.channels.length) return this.#computed.playable;
    return this.loaded?.mode === "playing" ? this.loaded.end : null;
  }

  /**
   * The sample that a live window follows: its `time`, and `at` which moment it arrived.
   *
   * That is the newest sample, unless it lies in the future while other channels are current.
   */
  get liveEdge() {
    const age = ({ time }) => between(time, this.connection.now);
    const inputs = this.#computed.channels
      .filter((channel) => channel.samples)
      .map(({ newest, moved }) => ({ time: newest, at: moved }));
    const known = [...this.#newest, ...inputs].sort((a, b) => between(a.time, b.time));
    const sane = known.find((each) => !this.connection.isFuture(each.time));
    return sane && (this.connection.isRecent(sane.time) || age(sane) < this.view.span)
      ? sane
      : known[0];
  }

  /** Returns the reason why the channel could not be loaded, if any. */
  refusalOf(name) {
    const stored = this.catalog.channels.get(name)?.computed === false;
    return stored ? this.#refusals.get(name) : this.#computed.refusalOf(name);
  }

  hintOf(name) {
    return this.#computed.hintOf(name);
  }

  /** Starts the loads and the monitor that the view needs. Called at each animation frame. */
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
        ? new Monitor(this.connection, names, (incoming) => this.#receive(incoming))
        : null;
      [this.#monitored, this.#latest] = [monitored, new Map()];
    }
    this.#monitor?.ask(this.#width);
    if (!this.#buffered && this.#due) this.#load(this.#wanted());
    this.#computed.update(this.#points);
  }

  get #due() {
    return this.#stale || !isUpToDate(this.loaded, this.#wanted());
  }

  get #width() {
    return Math.max(Math.ceil(this.view.span / this.#points), 1);
  }

  /** The stored channels in the view. */
  get #channels() {
    const channels = this.view.channels.map((name) => this.catalog.channels.get(name));
    return channels.filter((channel) => channel && !channel.computed);
  }

  /** A key that changes whenever all that was loaded or monitored must be discarded. */
  get #identity() {
    return JSON.stringify([
      this.connection.reconnections,
      this.#channels.map(({ name, epoch, dtype }) => [name, epoch, dtype]),
    ]);
  }

  get #newest() {
    return this.#channels.flatMap((channel) => this.#newestOf(channel) ?? []);
  }

  /** Returns the sample to follow in a channel: the monitor's, unless the listing knows better. */
  #newestOf({ name, samples, oldest, newest }) {
    const latest = this.#latest.get(name);
    if (!samples) return latest;
    if (!latest) {
      // Until the monitor confirms it, a newest time in the future may be one wrong stamp.
      const { connection } = this;
      const isDoubtful = connection.isFuture(newest) && !connection.isFuture(oldest ?? 0n);
      return { time: isDoubtful ? connection.now : newest, at: null };
    }
    // The monitor tells of neither backfills nor hiding.
    const isOutdated = latest.heard < this.catalog.listedAt && latest.time !== newest;
    const isStray = this.connection.isFuture(newest) && !this.connection.isFuture(latest.time);
    return isOutdated && !isStray ? { time: newest, at: null } : latest;
  }

  /**
   * Notes the newest time of a trace from the monitor.
   *
   * Late samples are not followed, except back from the future. A jump into the future is followed
   * only if the next samples are there too, since one such stamp is probably wrong.
   */
  #noteNewest({ name, newest: time }, { first, late }) {
    const [channel, heard] = [this.catalog.channels.get(name), performance.now()];
    const known = channel && this.#newestOf(channel);
    const future = this.connection.isFuture(time);
    const isBehind = late && time < known?.time;
    const stays =
      known && this.connection.isFuture(known.time)
        ? future && isBehind
        : isBehind || (future && !this.#latest.get(name)?.future);
    const followed = known && stays ? known : { time, at: first ? null : heard };
    this.#latest.set(name, { ...followed, heard, future });
  }

  #wanted() {
    const window = windowOf(this.view, this.#channels, this.#points, this.#identity);
    const { mode, span, channels, points, end } = window;
    window.key += ` ${channels.map(({ revision }) => revision)} `;
    // A paused window is loaded again if new samples arrive within it.
    if (mode === "paused")
      window.key += channels.map(({ newest }) => (newest <= end ? newest : ""));
    if (mode !== "live") return window;
    const liveEdge = this.liveEdge?.time;
    // A channel has samples far ahead of the window, which would make its cells too coarse.
    const ahead =
      this.#newest.some(({ time }) => time > liveEdge) ||
      (!this.connection.isFuture(liveEdge ?? 0n) &&
        channels.some(({ samples, newest }) => samples && this.connection.isFuture(newest)));
    return ahead
      ? { ...window, points: 2 * points, end: bounded(later(end, span)), slack: span / 2 }
      : { ...window, end: MAX_TIME };
  }

  #collectTraces() {
    // A channel that has gone, or has a new type, gets a panel that cannot draw its old trace.
    const isListed = ({ name, dtype, numbers }) => {
      const listed = this.catalog.channels.get(name);
      return listed?.dtype === dtype && listed?.numbers === numbers;
    };
    const stored = this.loaded?.channels.filter(isListed) ?? [];
    const traces = [...stored.map(({ name }) => this.#stored.get(name)), ...this.#computed.traces];
    this.traces = new Map(traces.map((trace) => [trace.name, trace]));
  }

  async #load(window) {
    [this.#buffered, this.#stale] = [[], false];
    const minimumWait = sleep(window.mode === "playing" ? LEAST_PLAY_PERIOD_MS : 0);
    const traces = await Promise.all(window.channels.map((each) => this.#fetch(each, window)));
    await minimumWait;
    window.channels.forEach(({ name, epoch, revision }, index) => {
      const before = this.loaded?.channels.find((each) => each.name === name);
      // After a correction, what is missing may have been hidden and not dropped.
      const same = before?.epoch === epoch && before?.revision === revision;
      if (same && traces[index].truncated)
        traces[index].keepDropped(this.#stored.get(name), window.start);
      // The monitor could append nothing to a sample from beyond the window.
      if (window.mode === "live") traces[index].dropAfter(window.end);
    });
    [this.#stored, this.loaded] = [new Map(traces.map((trace) => [trace.name, trace])), window];
    this.#collectTraces();
    for (const incoming of this.#buffered) this.#extend(incoming, false);
    this.#buffered = null;
  }

  async #fetch(channel, window) {
    const { name } = channel;
    try {
      const fetch = this.connection.fetch.bind(this.connection);
      const { trace } = await fetchTrace(fetch, channel, window);
      this.#refusals.delete(name);
      return trace;
    } catch (error) {
      this.#refusals.set(name, refusalText(error));
      return new Trace(name);
    }
  }

  #receive({ traces, skipped, late, first, refusal }) {
    if (refusal) return showNotice(refusal.message);
    // Time goes back with no late frame only if the ring has been cleared.
    const wentBack =
      !late && traces.some(({ name, newest }) => newest < this.#latest.get(name)?.time);
    if (first || skipped || wentBack || this.#buffered?.length > MAX_BUFFERED) this.#stale = true;
    if (this.#stale) this.#buffered &&= [];
    for (const incoming of traces) {
      this.#noteNewest(incoming, { first, late });
      this.#extend(incoming, first);
      this.#buffered?.push(incoming);
    }
  }

  #extend(incoming, first) {
    const trace = this.#stored.get(incoming.name);
    if (!trace || this.loaded.mode !== "live" || incoming.origin >= this.loaded.end) return;
    trace.extend(incoming, this.#width);
    trace.addEvents(incoming.events, first);
    trace.dropBefore(later(this.view.start, -this.view.span / 10));
  }
}
