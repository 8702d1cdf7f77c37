// Adds the computed channels that are in use to the catalog.
//
// Listing a computed channel is work for its plugin, which may be slow or fail. So each is listed
// by a request of its own, and again only when its workers or its input are replaced. Its oldest
// and newest times are taken from its input.

import { isChannelName } from "../view/view.js";
import { describeChannel, sourceOf } from "./catalog.js";
import { Refusal } from "./connection.js";

export const RETRY_MS = 3000;
export const BLANK = "…"; // in a name, for the value of an option
const TYPING_MS = 250;
// A browser has six connections to a server, and stored channels must always find one.
const MAX_REQUESTS = 4;
const MAX_REQUESTS_OF_ONE = 2; // for one plugin

/** Lists the computed channels of the view and of the search box, and fires "change". */
export class ComputedCatalog extends EventTarget {
  typed = ""; // the text in the search box, which may name a computed channel
  #entries = new Map(); // for each name in use, its listing and how that went
  #requests = []; // the plugin of each request that is under way
  #queued = [];

  constructor(connection, view, catalog) {
    super();
    Object.assign(this, { connection, view, catalog });
  }

  /** Whether every computed channel in the view has been listed or refused. */
  get settled() {
    return !this.view.channels.some((name) => this.isPending(name));
  }

  /** The sources that may hold the inputs of the computed channels in use. */
  get sources() {
    const names = [...this.view.channels, this.typed];
    return names
      .filter((name) => !this.catalog.sources?.has(sourceOf(name)))
      .flatMap((name) => name.split("/").slice(1, -1));
  }

  isPending(name) {
    const entry = this.#entries.get(name);
    return entry ? !entry.info && !entry.refusal : this.#isComputed(name);
  }

  /** Returns the reason why the channel could not be listed, if any. */
  refusalOf(name) {
    return this.#entries.get(name)?.refusal;
  }

  /**
   * Returns the channels that the tree suggests for a plugin: the plugin applied to each plotted
   * channel. This makes no request to the plugin.
   */
  suggestionsOf({ context, options }) {
    const blanks = Object.keys(options)
      .filter((option) => !("default" in options[option]))
      .map((option) => `${option}=${BLANK}`);
    const { channels } = this.catalog;
    const isOwn = (name) => sourceOf(name) === context;
    const suggestions = this.view.channels
      .filter((name) => !isOwn(name) && channels.has(name))
      .map((name) => [context, ...blanks, name].join("/"));
    const isIncomplete = (name) => blanks.length > 0 && !this.view.channels.includes(name);
    return [...new Set([...suggestions, ...this.view.channels.filter(isOwn)])]
      .filter((name) => !channels.has(name))
      .map((name) => ({ name, computed: true, incomplete: isIncomplete(name) }));
  }

  /** Lists the channels that are due, and drops unused ones. Called at each animation frame. */
  update() {
    const [names, now] = [this.#names, performance.now()];
    for (const [name, entry] of this.#entries) {
      if (names.includes(name)) continue;
      entry.abort?.abort();
      this.#entries.delete(name);
      if (this.catalog.channels.get(name)?.computed) this.catalog.channels.delete(name);
      this.dispatchEvent(new Event("change"));
    }
    for (const name of names) {
      if (!this.#entries.has(name)) this.#entries.set(name, { name, since: now });
      const entry = this.#entries.get(name);
      if (now - entry.since < TYPING_MS && !this.view.channels.includes(name)) continue;
      if (entry.sources !== this.catalog.sources) this.#publish(entry);
      if (entry.listed !== entry.epoch || now >= entry.retry) this.#list(entry);
    }
  }

  /**
   * Corrects a channel's listing by what was `found` in a loaded window.
   *
   * A listing is based on one sample, and may not even have a type.
   */
  updateFromSamples(name, found) {
    const entry = this.#entries.get(name);
    const differs = (key) => JSON.stringify(found[key]) !== JSON.stringify(entry.info[key]);
    if (!entry?.info || !Object.keys(found).some(differs)) return;
    entry.info = { ...entry.info, ...found };
    this.#publish(entry);
  }

  /** Returns a `Connection.fetch` that limits how many requests wait for plugins at a time. */
  fetcher(name, signal) {
    const plugin = sourceOf(name);
    const isFull = () =>
      this.#requests.length >= MAX_REQUESTS ||
      this.#requests.filter((each) => each === plugin).length >= MAX_REQUESTS_OF_ONE;
    return async (path, query, options) => {
      while (isFull() && !signal.aborted) await new Promise((wake) => this.#queued.push(wake));
      this.#requests.push(plugin);
      try {
        return await this.connection.fetch(path, query, { ...options, signal });
      } finally {
        this.#requests.splice(this.#requests.indexOf(plugin), 1);
        for (const wake of this.#queued.splice(0)) wake();
      }
    };
  }

  get #names() {
    return [...this.view.channels, this.typed].filter((name) => this.#isComputed(name));
  }

  /**
   * Whether the name is that of a computed channel.
   *
   * While its plugin has no worker, it is recognised by the source within its name, or by having
   * been computed before.
   */
  #isComputed(name) {
    const { sources, plugins } = this.catalog;
    if (!sources || sources.has(sourceOf(name)) || !isChannelName(name)) return false;
    return plugins.has(sourceOf(name)) || this.#entries.has(name) || this.#inputOf(name) !== null;
  }

  /** Returns the stored channel with which a computed channel's name ends, or null. */
  #inputOf(name) {
    const levels = name.split("/");
    const first = levels.slice(0, -1).findIndex((level) => this.catalog.sources.has(level));
    return first < 0 ? null : levels.slice(first).join("/");
  }

  /** Puts the entry into the catalog. A change of its `epoch` has it listed and loaded anew. */
  #publish(entry) {
    const { connection, catalog } = this;
    const { name, info } = entry;
    const input = catalog.channels.get(this.#inputOf(name));
    const workers = name
      .split("/")
      .map((level) => catalog.plugins.get(level)?.workers.map((worker) => worker.address));
    const kind = input && [input.epoch, input.dtype, input.rate?.toPrecision(3), input.samples > 0];
    entry.epoch = JSON.stringify([connection.reconnections, workers, kind]);
    entry.sources = catalog.sources;
    if (info) {
      // A channel with no stored input is taken to have samples up to the present.
      const upToNow = { samples: 1, oldest: null, newest: connection.now };
      const { samples, oldest, revision } = input ?? upToNow;
      // So is one whose input has late samples behind a stamp that lies ahead.
      const isStray = input?.samples && input.corrected && connection.isFuture(input.newest);
      const { newest } = input && !isStray ? input : upToNow;
      const before = catalog.channels.get(name);
      const moved = before?.newest === newest ? before.moved : before ? performance.now() : null;
      const channel = describeChannel(info, entry);
      // The plugin gives the units, so a change of the input's must have it asked again.
      const version = JSON.stringify([revision, input?.unit, input?.history]);
      catalog.channels.set(name, { ...channel, samples, oldest, newest, moved, revision: version });
    }
    this.dispatchEvent(new Event("change"));
  }

  async #list(entry) {
    entry.abort?.abort();
    const { name, epoch } = entry;
    const { signal } = (entry.abort = new AbortController());
    const fetch = this.fetcher(name, signal);
    [entry.listed, entry.retry] = [epoch, Infinity];
    try {
      const [info] = await fetch("api/channels", { pattern: name });
      if (!info) {
        // A listing leaves out what does not exist, and a read says why.
        await fetch("api/data", { channel: name }, { read: (response) => response.body.cancel() });
        throw new Refusal(`no channel '${name}'`);
      }
      if (info.dtype || !entry.info) entry.info = info;
      entry.refusal = null;
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof Refusal)) throw error;
      // A channel that was listed before keeps its listing, and its next load reports the error.
      if (!entry.info) [entry.refusal, entry.retry] = [error.message, performance.now() + RETRY_MS];
    }
    if (!signal.aborted) this.#publish(entry);
  }
}
