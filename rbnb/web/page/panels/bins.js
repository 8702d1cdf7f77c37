// What the numbers of a waterfall stand for. A channel's attributes describe only its last axis, so
// an array of several axes, such as the spectrum of stereo, is a stack of rows with the same bins.

import { digitsFor, indexText, rounded, withUnit } from "../numbers.js";

const MAX_TICKS = 4;

export class Bins {
  #outer; // the shape of the stack
  #plain; // the axis is only the index

  constructor({ attributes, shape, numbers }) {
    const { bin_start: start, bin_width: width, bin_unit: unit } = attributes;
    this.start = Number.isFinite(start) ? start : 0;
    this.width = Number.isFinite(width) && width > 0 ? width : 1;
    this.unit = typeof unit === "string" ? unit : "";
    this.#plain = this.start === 0 && this.width === 1 && !this.unit;
    this.count = this.#plain ? numbers : shape.at(-1); // in a row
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

  /** Of one number, counted through all rows. Its bin stands for half a width to each side. */
  text(place) {
    const { start, width, count, rows, unit } = this;
    if (this.#plain) return `${place}`;
    const row = rows > 1 ? `[${indexText(Math.floor(place / count), this.#outer)}] ` : "";
    const middle = start + width * (place % count);
    const digits = digitsFor(middle, width / 100);
    return `${row}${withUnit(rounded(middle, digits), unit)} ±${rounded(width / 2, 3)}`;
  }
}
