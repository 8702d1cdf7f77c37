// A channel keeps its colour while it is shown, and a new one takes the least used.

import { styled } from "./dom.js";

export class Colours {
  #palette = [];
  #firsts = new Map(); // for each channel, the index of its first lane's

  /** Null for a channel that is not shown. */
  of(name, lane = 0) {
    if (!this.#firsts.has(name)) return null;
    return this.#palette[(this.#firsts.get(name) + lane) % this.#palette.length];
  }

  restyle() {
    this.#palette = styled("--traces").split(" ");
  }

  assign(channels) {
    const [old, uses] = [this.#firsts, this.#palette.map(() => 0)];
    this.#firsts = new Map();
    const keptFirst = channels.toSorted((a, b) => old.has(b.name) - old.has(a.name));
    for (const { name, kind, numbers } of keptFirst) {
      const first = old.get(name) ?? uses.indexOf(Math.min(...uses));
      this.#firsts.set(name, first);
      for (let lane = 0; lane < (kind === "lines" ? numbers : 1); lane++)
        uses[(first + lane) % uses.length]++;
    }
  }
}
