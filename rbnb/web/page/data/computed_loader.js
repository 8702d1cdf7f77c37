// Loads a trace for each computed channel in the view.
//
// Computed channels cannot be monitored, so while live they are loaded again as their input moves
// on. Each is loaded by itself, so that a slow plugin holds up no other channel.

import { SECOND, bounded, earliest, later } from "../base/times.js";
import { RETRY_MS } from "./computed_catalog.js";
import { refusalText } from "./connection.js";
import { fetchTrace, isUpToDate, windowOf } from "./trace_request.js";

// A load runs at least this long, so that a drag does not start one in each frame.
const ABORT_DELAY_MS = 250;
const MIN_PAUSE_MS = { live: 500, paused: 500, playing: 50 };
const PAUSE_PER_LOAD_TIME = 2; // so that one channel takes at most a third of a worker's time

const typeOf = ({ dtype, shape }) => `${dtype} ${shape}`;

/** Starts, aborts and repeats the load of each computed channel, and fires "change". */
export class ComputedLoader extends EventTarget {
  #slots = new Map(); // for each channel, what is loaded of it and what is under way

  constructor(computed) {
    super();
    Object.assign(this, { view: computed.view, catalog: computed.catalog, computed });
    // Drop traces at once when a channel's type changes, since its new panel cannot draw them.
    computed.addEventListener("change", () => this.#prune());
  }

  get channels() {
    const { view, catalog } = this;
    return view.channels.map((name) => catalog.channels.get(name)).filter((each) => each?.computed);
  }

  get traces() {
    return [...this.#slots.values()].map((slot) => slot.trace).filter(Boolean);
  }

  get settled() {
    const isLoaded = ({ name }) => this.#slots.get(name)?.settled;
    return this.computed.settled && this.channels.every(isLoaded);
  }

  /** The time up to which all computed channels are loaded for play, or null if one is not. */
  get playable() {
    const windows = this.channels.map(({ name }) => this.#slots.get(name)?.loaded);
    const ready = windows.every((window) => window?.mode === "playing");
    return ready ? windows.map((window) => window.end).reduce(earliest) : null;
  }

  refusalOf(name) {
    return this.computed.refusalOf(name) ?? this.#slots.get(name)?.refusal;
  }

  /** Returns a note on why the channel may show nothing, though there is no error. */
  hintOf(name) {
    const slot = this.#slots.get(name);
    if (this.computed.isPending(name) || (slot && !slot.settled)) return "Waiting for its plugin…";
    return slot && !slot.trace?.cells.length ? "Its plugin gives no samples here." : undefined;
  }

  /** Starts and aborts loads to match the view. Called at each animation frame. */
  update(points) {
    this.#prune();
    const now = performance.now();
    for (const channel of this.channels) {
      const { name } = channel;
      if (!this.#slots.has(name)) this.#slots.set(name, { type: typeOf(channel) });
      const [slot, wanted] = [this.#slots.get(name), this.#wanted(channel, points)];
      // A moving window is always ahead of its load, which must be left to finish.
      const isFor = (window) =>
        wanted.mode === "paused" ? isUpToDate(window, wanted) : window?.key === wanted.key;
      slot.settled = isFor(slot.loaded);
      if (slot.load && !isFor(slot.load.window) && now - slot.load.began >= ABORT_DELAY_MS) {
        slot.load.abort.abort();
        slot.load = null;
      }
      const stale =
        slot.refusal || !isUpToDate(slot.loaded, wanted) || slot.loaded.filled !== wanted.filled;
      if (!slot.load && (!slot.settled || (stale && now >= slot.nextLoadAt)))
        this.#load(slot, channel, wanted);
    }
  }

  /** Returns the window to load. Its `filled` changes when the input may have changed in it. */
  #wanted(channel, points) {
    const window = windowOf(this.view, [channel], points, channel.epoch);
    const { mode, span, end } = window;
    if (mode === "playing") return window;
    const { newest, revision } = channel;
    if (mode === "paused") return { ...window, filled: `${newest <= end && newest} ${revision}` };
    const ahead = Math.min(span, SECOND); // for what has come since the input was listed
    return {
      ...window,
      filled: `${newest} ${revision}`,
      slack: span / 2,
      points: Math.round(points * (1 + ahead / span)),
      end: bounded(later(end, ahead)),
    };
  }

  #prune() {
    const types = new Map(this.channels.map((channel) => [channel.name, typeOf(channel)]));
    for (const [name, slot] of this.#slots) {
      if (types.get(name) === slot.type) continue;
      slot.load?.abort.abort();
      this.#slots.delete(name);
      this.dispatchEvent(new Event("change"));
    }
  }

  async #load(slot, channel, window) {
    const [abort, began] = [new AbortController(), performance.now()];
    const fetch = this.computed.fetcher(channel.name, abort.signal);
    slot.load = { abort, began, window };
    try {
      // Of a channel with no type yet, one cell is safe to ask for, and shows the type.
      const asked = channel.dtype ? window : { ...window, points: 1 };
      const { trace, found } = await fetchTrace(fetch, channel, asked);
      if (abort.signal.aborted) return;
      [slot.trace, slot.refusal] = [trace, null];
      if (found && trace.cells.length) this.computed.updateFromSamples(channel.name, found);
    } catch (error) {
      if (abort.signal.aborted) return;
      [slot.trace, slot.refusal] = [null, refusalText(error)];
    }
    const now = performance.now();
    const least = slot.refusal ? RETRY_MS : MIN_PAUSE_MS[window.mode];
    const proportional = window.mode === "playing" ? 0 : PAUSE_PER_LOAD_TIME * (now - began);
    const nextLoadAt = now + Math.max(least, proportional);
    Object.assign(slot, { load: null, loaded: window, nextLoadAt });
    this.dispatchEvent(new Event("change"));
  }
}
