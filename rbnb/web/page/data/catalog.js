// The list of the server's sources, channels and plugins, refreshed about once a second.

import { showNotice } from "../base/dom.js";
import { clamp } from "../base/numbers.js";
import { earliest, latest, parseTime } from "../base/times.js";
import { refusalText, sleep } from "./connection.js";
import { MAX_LINES } from "./trace.js";
import { versionsOf } from "./units.js";

const SMALL_SERVER = 200; // channels
const PERIOD_MS = 1000;
const MAX_PATTERNS = 50;

export const sourceOf = (name) => name.slice(0, name.indexOf("/"));

/**
 * Polls the server's listings, and fires "change" after each.
 *
 * On a small server all channels are refreshed. On a large one, only those of the sources in use
 * are.
 */
export class Catalog extends EventTarget {
  sources = null; // by name, once they are known
  plugins = new Map(); // those that compute channels
  channels = new Map(); // by name; ComputedCatalog adds the computed ones
  small = true; // true if the server has so few channels that all are refreshed
  wanted = () => []; // returns the sources whose channels must be current
  plotted = () => []; // returns the names of the channels in the view
  // For each plotted channel that has gone: its new name, "" if it was dropped, or else null.
  fates = new Map();
  needsAll = false; // true during a search, which needs all channels, even if stale
  listedAt = 0; // the moment at which the present listing was asked for
  #connection;
  #listed = new Map(); // for each source, what it was like when its channels were fetched
  #wake = () => {};
  #refreshes = { asked: 0, answered: 0 };

  constructor(connection) {
    super();
    this.#connection = connection;
  }

  /** Whether the catalog can say if this channel exists, as its source is listed or absent. */
  covers(name) {
    return this.sources && (this.#listed.has(sourceOf(name)) || !this.sources.has(sourceOf(name)));
  }

  /** Returns the times of the oldest and the newest sample of these channels, or null. */
  extent(names) {
    const held = names.map((name) => this.channels.get(name)).filter((channel) => channel?.samples);
    if (!held.length) return null;
    return {
      oldest: held.map((channel) => channel.oldest ?? channel.newest).reduce(earliest),
      newest: held.map((channel) => channel.newest).reduce(latest),
    };
  }

  /** Whether the present listing was begun after the last `refreshNow`. */
  get settled() {
    return this.#refreshes.answered === this.#refreshes.asked;
  }

  refreshNow() {
    this.#refreshes.asked++;
    this.#wake();
  }

  async run() {
    for (;;) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      const [began, reconnections] = [performance.now(), this.#connection.reconnections];
      const { asked } = this.#refreshes;
      try {
        await this.#refresh();
        this.listedAt = began;
        this.dispatchEvent(new Event("change"));
      } catch (error) {
        showNotice(refusalText(error));
      }
      this.#refreshes.answered = asked;
      // A listing that is hard on the server is asked for less often.
      const interval = clamp(5 * (performance.now() - began), PERIOD_MS, 10 * PERIOD_MS);
      const reconnected = reconnections !== this.#connection.reconnections;
      await Promise.race([woken, sleep(reconnected ? PERIOD_MS : interval)]);
      await new Promise(requestAnimationFrame); // so a hidden tab stops polling
    }
  }

  async #refresh() {
    const [found, services] = await Promise.all([
      this.#connection.fetch("api/sources", { pattern: ["**", "_*"] }),
      this.#connection.fetch("api/services"), // which asks no worker
    ]);
    const sources = new Map(found.map((source) => [source.name, this.#withEpoch(source)]));
    const state = (source) => `${source.ring_id} ${source.channels}`;
    this.small = found.reduce((sum, source) => sum + source.channels, 0) <= SMALL_SERVER;
    const wanted = new Set(this.wanted());
    const isStale = (each) => this.needsAll && this.#listed.get(each.name) !== state(each);
    const due = found.filter((each) => this.small || wanted.has(each.name) || isStale(each));
    const pattern = due.length > MAX_PATTERNS ? ["**", "_*/**"] : due.map((source) => source.name);
    const channels = due.length ? await this.#connection.fetch("api/channels", { pattern }) : [];

    const stored = this.plotted().filter((name) => this.channels.get(name)?.computed === false);
    const renewed = new Set(due.map((source) => source.name));
    for (const [name, { computed }] of this.channels) {
      const orphaned = !computed && !sources.has(sourceOf(name));
      if (renewed.has(sourceOf(name)) || orphaned) this.channels.delete(name);
    }
    for (const info of channels)
      this.channels.set(info.name, describeChannel(info, sources.get(sourceOf(info.name))));
    for (const name of this.#listed.keys()) if (!sources.has(name)) this.#listed.delete(name);
    for (const source of due) this.#listed.set(source.name, state(source));
    this.sources = sources;
    const plugins = services.filter((each) => each.computes && !sources.has(each.context));
    this.plugins = new Map(plugins.map((plugin) => [plugin.context, plugin]));
    // This is not awaited, so that "change" fires before the new listing can be drawn.
    this.#findFates(stored).catch((error) => showNotice(refusalText(error)));
  }

  /** Asks what has become of the plotted channels that are missing. `stored` ones were listed. */
  async #findFates(stored) {
    const channel = this.plotted().filter((name) => this.covers(name) && !this.channels.has(name));
    const known = new Set([...stored, ...this.fates.keys()]);
    const found = channel.length ? await this.#connection.fetch("page/fates", { channel }) : [];
    const fates = channel.map((name, index) => [name, found[index]]);
    this.fates = new Map(fates.filter(([name, fate]) => fate !== null || known.has(name)));
  }

  /** Returns the source with an `epoch`, which changes when its ring is replaced or cleared. */
  #withEpoch(source) {
    const old = this.sources?.get(source.name);
    const emptied =
      old && source.first_frame >= old.first_frame + old.frames && source.frames < old.frames;
    // A short ring empties by itself, and the plots then keep what it had.
    const expires = source.max_age !== null || source.bytes > (source.max_bytes ?? Infinity) / 2;
    const isSameRing = old?.ring_id === source.ring_id && (!emptied || expires);
    const epoch = isSameRing ? old.epoch : `${source.ring_id} ${source.first_frame}`;
    return { ...withTimes(source), epoch };
  }
}

function withTimes(info) {
  const { oldest, newest } = info;
  return { ...info, oldest: oldest && parseTime(oldest), newest: newest && parseTime(newest) };
}

/**
 * Adds to a channel's listing how many `numbers` a sample has, and its `kind` of panel.
 *
 * A channel whose samples are `allHidden` has no times, so it counts as having no samples.
 */
export function describeChannel(info, source) {
  const numbers = (info.shape ?? []).reduce((product, size) => product * size, 1);
  const kind =
    { text: "events", blob: "picture" }[info.dtype] ??
    (numbers > MAX_LINES ? "waterfall" : "lines");
  const allHidden = info.samples > 0 && !info.newest;
  const samples = allHidden ? 0 : info.samples;
  const versions = versionsOf(info);
  return { ...withTimes(info), samples, allHidden, versions, numbers, kind, epoch: source?.epoch };
}
