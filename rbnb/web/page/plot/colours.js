// Assigns colours to channels. A channel keeps its colour, and a new one takes the least used.

import { cssVariable } from "../base/dom.js";

export class Colours {
  #palette = [];
  #firstIndexes = new Map(); // for each channel, the palette index of its first lane

  /** Returns the colour of a channel's lane, or null if the channel is not shown. */
  of(name, lane = 0) {
    if (!this.#firstIndexes.has(name)) return null;
    return this.#palette[(this.#firstIndexes.get(name) + lane) % this.#palette.length];
  }

  restyle() {
    this.#palette = cssVariable("--traces").split(" ");
  }

  assign(channels) {
    const [old, uses] = [this.#firstIndexes, this.#palette.map(() => 0)];
    this.#firstIndexes = new Map();
    const keptFirst = channels.toSorted((a, b) => old.has(b.name) - old.has(a.name));
    for (const { name, kind, numbers } of keptFirst) {
      const first = old.get(name) ?? uses.indexOf(Math.min(...uses));
      this.#firstIndexes.set(name, first);
      for (let lane = 0; lane < (kind === "lines" ? numbers : 1); lane++)
        uses[(first + lane) % uses.length]++;
    }
  }
}
