// The server's sources and channels, kept current. On a large server, only those in use are.

import { Refusal, pause } from "./link.js";
import { complain } from "./notice.js";
import { clamp } from "./numbers.js";
import { earliest, latest, parseTime } from "./times.js";
import { MAX_LINES } from "./trace.js";

const SMALL_SERVER = 200; // channels
const PERIOD_MS = 1000;
const MAX_PATTERNS = 50;

export const sourceOf = (name) => name.slice(0, name.indexOf("/"));

export class Catalog extends EventTarget {
  sources = null; // by name, once they are known
  plugins = new Map(); // those that compute channels
  channels = new Map(); // computed.js keeps the computed ones
  small = true; // then all channels are current
  wanted = () => []; // the sources whose channels must be current
  complete = false; // all channels are needed, though they may be stale
  #link;
  #listed = new Map(); // for each source, what it was like when its channels were fetched
  #hurry = () => {};
  #hurries = { asked: 0, answered: 0 };

  constructor(link) {
    super();
    this.#link = link;
  }

  /** Whether a channel that it does not have really does not exist. */
  covers(name) {
    return this.sources && (this.#listed.has(sourceOf(name)) || !this.sources.has(sourceOf(name)));
  }

  /** From the oldest sample of these channels to the newest, or null. */
  extent(names) {
    const held = names.map((name) => this.channels.get(name)).filter((channel) => channel?.samples);
    if (!held.length) return null;
    return {
      oldest: held.map((channel) => channel.oldest ?? channel.newest).reduce(earliest),
      newest: held.map((channel) => channel.newest).reduce(latest),
    };
  }

  /** Whether its listing was begun after the last `hurry`. */
  get settled() {
    return this.#hurries.answered === this.#hurries.asked;
  }

  hurry() {
    this.#hurries.asked++;
    this.#hurry();
  }

  async run() {
    for (;;) {
      const hurried = new Promise((resolve) => (this.#hurry = resolve));
      const [began, outages] = [performance.now(), this.#link.outages];
      const { asked } = this.#hurries;
      try {
        await this.#refresh();
        this.dispatchEvent(new Event("change"));
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        complain(error.message);
      }
      this.#hurries.answered = asked;
      // A listing that is hard on the server is asked for less often.
      const rest = clamp(5 * (performance.now() - began), PERIOD_MS, 10 * PERIOD_MS);
      await Promise.race([hurried, pause(outages === this.#link.outages ? rest : PERIOD_MS)]);
      await new Promise(requestAnimationFrame); // which a hidden tab does not get
    }
  }

  async #refresh() {
    const [found, services] = await Promise.all([
      this.#link.fetch("api/sources", { pattern: ["**", "_*"] }),
      this.#link.fetch("api/services"), // which asks no worker
    ]);
    const sources = new Map(found.map((source) => [source.name, this.#followed(source)]));
    const state = (source) => `${source.ring_id} ${source.channels}`;
    this.small = found.reduce((sum, source) => sum + source.channels, 0) <= SMALL_SERVER;
    const wanted = new Set(this.wanted());
    const due = found.filter(
      (each) =>
        this.small ||
        wanted.has(each.name) ||
        (this.complete && this.#listed.get(each.name) !== state(each)),
    );
    const pattern = due.length > MAX_PATTERNS ? ["**", "_*/**"] : due.map((source) => source.name);
    const channels = due.length ? await this.#link.fetch("api/channels", { pattern }) : [];

    const renewed = new Set(due.map((source) => source.name));
    for (const [name, { computed }] of this.channels) {
      const orphaned = !computed && !sources.has(sourceOf(name));
      if (renewed.has(sourceOf(name)) || orphaned) this.channels.delete(name);
    }
    for (const channel of channels)
      this.channels.set(channel.name, described(channel, sources.get(sourceOf(channel.name))));
    for (const name of this.#listed.keys()) if (!sources.has(name)) this.#listed.delete(name);
    for (const source of due) this.#listed.set(source.name, state(source));
    this.sources = sources;
    const plugins = services.filter((each) => each.computes && !sources.has(each.context));
    this.plugins = new Map(plugins.map((plugin) => [plugin.context, plugin]));
  }

  /** Its `epoch` changes when the ring is replaced or cleared. */
  #followed(source) {
    const old = this.sources?.get(source.name);
    const emptied =
      old && source.first_frame >= old.first_frame + old.frames && source.frames < old.frames;
    // A short ring empties by itself, and the plots then keep what it had.
    const expires = source.max_age !== null || source.bytes > (source.max_bytes ?? Infinity) / 2;
    const cleared = emptied && !expires;
    const epoch =
      old?.ring_id === source.ring_id && !cleared
        ? old.epoch
        : `${source.ring_id} ${source.first_frame}`;
    return { ...withTimes(source), epoch };
  }
}

function withTimes(info) {
  return {
    ...info,
    oldest: info.oldest && parseTime(info.oldest),
    newest: info.newest && parseTime(info.newest),
  };
}

export function described(info, source) {
  const numbers = (info.shape ?? []).reduce((product, size) => product * size, 1);
  const kind =
    { text: "events", blob: "picture" }[info.dtype] ??
    (numbers > MAX_LINES ? "waterfall" : "lines");
  return { ...withTimes(info), numbers, kind, epoch: source?.epoch };
}
