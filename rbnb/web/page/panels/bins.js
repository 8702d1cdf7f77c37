// What the numbers of a waterfall stand for. A channel's attributes describe only its last axis, so
// an array of several axes, such as the spectrum of stereo, is a stack of rows with the same bins.

import { indexText, rounded, withUnit } from "../numbers.js";

const MAX_TICKS = 4;

export class Bins {
  #outer; // the shape of the stack

  constructor({ attributes, shape, numbers }) {
    const { bin_start: start, bin_width: width, bin_unit: unit } = attributes;
    this.start = Number.isFinite(start) ? start : 0;
    this.width = Number.isFinite(width) && width > 0 ? width : 1;
    this.unit = typeof unit === "string" ? unit : "";
    const plain = this.start === 0 && this.width === 1 && !this.unit;
    this.count = plain ? numbers : shape.at(-1); // in a row
    this.rows = numbers / this.count;
    this.#outer = shape.slice(0, -1);
  }

  /** For a stack, whose axis runs on through its rows: a label for each tick's value on that. */
  get ticks() {
    const { start, width, count, rows } = this;
    const middle = Number(((width * count) / 2).toPrecision(1));
    const ticks = new Map();
    for (let row = 0; row < rows; row += Math.ceil(rows / MAX_TICKS)) {
      const foot = start + row * count * width;
      ticks.set(foot, `[${indexText(row, this.#outer)}] ${rounded(start, 3)}`);
      if (2 * rows <= MAX_TICKS) ticks.set(foot + middle, rounded(start + middle));
    }
    return ticks;
  }

  /** Of the numbers from `first` to `last`, which are counted through all rows. */
  text(first, last) {
    const rowOf = (place) => Math.floor(place / this.count);
    const textOf = (place) => {
      const named = this.rows > 1 && (place === first || rowOf(place) !== rowOf(first));
      const row = named ? `[${indexText(rowOf(place), this.#outer)}] ` : "";
      return row + rounded(this.start + this.width * (place % this.count));
    };
    return withUnit([...new Set([first, last])].map(textOf).join(" … "), this.unit);
  }
}
