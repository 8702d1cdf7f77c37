// A trace: one channel's samples in a window, reduced to cells. The server's traces.py makes them.
//
// A cell stands for one sample or for several neighbours. It has the times of its `first` and
// `last` sample, their `count`, and their `min` and `max`. Those two have a lane for each number of
// an array. A text channel's trace also has its newest `events`.

import { between, later } from "../base/times.js";
import { isLoggedOnChange, markGaps } from "./gaps.js";

// These limits are the same as in traces.py.
export const MAX_EVENTS = 200;
export const MAX_LINES = 16;
export const MAX_POINTS = 2000;
export const MAX_TEXT = 1000;

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  uint32: Uint32Array,
  uint16: Uint16Array,
  uint8: Uint8Array,
};
const CELLS_BEFORE = 8; // kept from before the window, to tell a gap from a step
// The share of a gap, at each end, in which the sample beside it is read.
const GAP_EDGE_SHARE = 1 / 8;

/** Decodes a binary message from the server: a JSON head, and then each trace's arrays. */
export function unpack(buffer) {
  let at = 8 + new DataView(buffer).getUint32(0, true);
  const head = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, at - 8)));
  const traces = head.traces.map(({ name, origin, arrays, events, truncated }) => {
    const columns = {};
    for (const [key, dtype, size] of arrays) {
      columns[key] = new ARRAYS[dtype](buffer, at, size);
      at += 8 * Math.ceil(columns[key].byteLength / 8);
    }
    const texts = events.map(([time, text]) => ({ time: BigInt(time), text }));
    return new Trace(name, BigInt(origin), cellsOf(columns), texts, truncated);
  });
  return { ...head, traces };
}

function cellsOf({ first, last, count, min, max, exact, level, peak, gap, hidden }) {
  const lanes = max.length / count.length;
  const of = (array, index) => array?.slice(index * lanes, (index + 1) * lanes);
  // For a few numbers, plain arrays are quicker.
  if (min) [min, max] = [Array.from(min), Array.from(max)];
  return Array.from(count, (samples, index) => ({
    first: first[index],
    last: last[index],
    count: samples,
    min: of(min, index),
    max: of(max, index),
    exact: of(exact, index),
    level: of(level, index),
    peak: of(peak, index),
    gap: gap && index ? gap[index] > 0 : null, // whether a gap comes before it, if known
    hidden: hidden?.[index] > 0, // whether a hidden stretch does
    gapBefore: false,
  }));
}

/** One channel's cells in time order, which can be extended and searched by time. */
export class Trace {
  version = 0;
  longestStep = 0;
  holdsLevel = false; // true if each value lasts until the next sample, however late that is
  #lastLoaded; // the time of the last event that it was loaded with

  /** The cells' times are nanoseconds since `origin`. */
  constructor(name, origin = 0n, cells = [], events = [], truncated = false) {
    Object.assign(this, { name, origin, cells, events, truncated });
    this.#lastLoaded = events.at(-1)?.time;
  }

  get newest() {
    return this.cells.length ? this.timeOf(this.cells.at(-1).last) : null;
  }

  timeOf(length) {
    return later(this.origin, length);
  }

  markGaps(channel, pixel) {
    this.holdsLevel = isLoggedOnChange(this.cells, channel.rate);
    if (this.holdsLevel) for (const cell of this.cells) cell.gapBefore = false;
    this.longestStep = this.holdsLevel ? 0 : markGaps(this.cells, channel.rate, pixel);
    this.cells.forEach((cell, at) => {
      if (cell.hidden && cell.first - this.cells[at - 1]?.last > pixel / 2) cell.gapBefore = true;
    });
  }

  /**
   * Appends a later trace, which may repeat this one's end. Cells within `width` are merged.
   *
   * Cells from before its end are left out, so that it stays in order.
   */
  extend(incoming, width) {
    if (!this.cells.length) this.origin = incoming.origin;
    for (const cell of incoming.#cellsSince(this.origin)) {
      const before = this.cells.at(-1);
      if (!before || (cell.first > before.last && cell.last - before.first >= width))
        this.cells.push(cell);
      else if (cell.last >= before.first && !isRepeat(cell, before)) mergeInto(before, cell);
    }
    this.version++;
  }

  /**
   * Appends the monitor's events, except those that are late or here already.
   *
   * The monitor may be behind the load, and its `first` message repeats earlier events.
   */
  addEvents(events, first) {
    const suspect = (event) => first || event.time <= this.#lastLoaded;
    const known = (event) =>
      this.events.some((each) => each.time === event.time && each.text === event.text);
    const since = this.events.at(-1)?.time;
    const fresh = events.filter((each) => !(each.time < since || (suspect(each) && known(each))));
    this.events = [...this.events, ...fresh].slice(-MAX_EVENTS);
  }

  /** Copies from an earlier trace what the ring has dropped since, as it may be on screen. */
  keepDropped(earlier, start) {
    if (!this.cells.length) this.origin = earlier.origin;
    const held = this.cells[0]?.first ?? Infinity;
    this.cells.unshift(...earlier.#cellsSince(this.origin).filter((cell) => cell.last < held));
    // A full list may not reach back to the ring's start, so earlier events would leave a hole.
    const gone = earlier.events.filter(({ time }) => !(time >= this.events[0]?.time));
    if (this.events.length < MAX_EVENTS) this.events = [...gone, ...this.events].slice(-MAX_EVENTS);
    this.dropBefore(start);
  }

  dropBefore(before) {
    this.cells.splice(0, Math.max(this.indexAt(before) - CELLS_BEFORE, 0));
  }

  dropAfter(time) {
    this.cells.length = this.#countUpTo(time);
  }

  /** Returns the index of the first cell that ends at or after this time. */
  indexAt(time) {
    const length = between(this.origin, time);
    let [low, high] = [0, this.cells.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.cells[middle].last < length) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** Returns the cells that touch the range, ends included, and `margin` more on each side. */
  within(start, end, margin = 0) {
    const first = Math.max(this.indexAt(start) - margin, 0);
    return this.cells.slice(first, this.#countUpTo(end) + margin);
  }

  around(time, radius) {
    return this.within(later(time, -radius), later(time, radius));
  }

  /** Returns the last cell that has begun by this time, and the next one. */
  beside(time) {
    const count = this.#countUpTo(time);
    return [this.cells[count - 1], this.cells[count]];
  }

  /** Returns the length of the gap that this time is in, or 0. Beyond all cells: Infinity. */
  gapAt(time) {
    const [cell, next] = this.beside(time);
    if (between(this.origin, time) <= cell?.last) return 0;
    return cell && next ? next.gapBefore * (next.first - cell.last) : Infinity;
  }

  /**
   * Returns how far from this time to look for samples.
   *
   * In a short gap that is less than `radius`, or the samples beside the gap would be read all
   * through it.
   */
  radiusAt(time, radius) {
    return Math.min(radius, GAP_EDGE_SHARE * this.gapAt(time) || radius);
  }

  /** Returns the cell whose value applies at this time: the last, unless a gap has begun. */
  at(time) {
    const [cell, next] = this.beside(time);
    const since = between(this.origin, time) - cell?.last;
    const lasts =
      since <= 0 || (next ? !next.gapBefore : this.holdsLevel || since <= this.longestStep);
    return lasts ? cell : undefined;
  }

  /** Returns where a waterfall's cell ends: at the next cell or, before a gap, one step on. */
  stripeEnd(index) {
    const [before, cell, next] = [-1, 0, 1].map((off) => this.cells[index + off]);
    if (next && !next.gapBefore) return next.first;
    return cell.last + (before && !cell.gapBefore ? cell.first - before.last : 0);
  }

  /** Returns the waterfall's cell that is painted at this time, or else one within `radius`. */
  stripeAt(time, radius) {
    const index = this.#countUpTo(time) - 1;
    if (index >= 0 && between(this.origin, time) < this.stripeEnd(index)) return this.cells[index];
    const { cell, distance } = this.nearest(time);
    return distance <= this.radiusAt(time, radius) ? cell : undefined;
  }

  /** Whether `events` is complete from this time on. It holds only the newest ones. */
  listsFrom(time) {
    return this.events.length < MAX_EVENTS || time > this.events[0].time;
  }

  /** Returns the cell that is closest to this time, and its distance. */
  nearest(time) {
    const [index, length] = [this.indexAt(time), between(this.origin, time)];
    const [before, after] = [this.cells[index - 1], this.cells[index]];
    const back = length - (before?.last ?? -Infinity);
    const ahead = (after?.first ?? Infinity) - length;
    return back <= ahead
      ? { cell: before, distance: back }
      : { cell: after, distance: Math.max(ahead, 0) };
  }

  #countUpTo(time) {
    const length = between(this.origin, time);
    let count = this.indexAt(time);
    while (this.cells[count]?.first <= length) count++;
    return count;
  }

  /** Returns copies of the cells, with their times counted from another origin. */
  #cellsSince(origin) {
    const shift = between(origin, this.origin);
    return this.cells.map(({ first, last, count, min, max, exact, level, peak, gap, hidden }) => ({
      first: first + shift,
      last: last + shift,
      count,
      min: min?.slice(),
      max: max.slice(),
      exact,
      level,
      peak: peak?.slice(),
      gap,
      hidden,
      gapBefore: false,
    }));
  }
}

/** Returns the event that is closest to this time, if any is within `radius`. */
export function nearestEvent(events, time, radius) {
  const distance = (event) => Math.abs(between(time, event.time));
  const near = events.filter((event) => distance(event) <= radius);
  return near.reduce((a, b) => (distance(b) <= distance(a) ? b : a), near[0]);
}

function isRepeat(cell, before) {
  const same = cell.max.every((value, lane) => Object.is(value, before.max[lane]));
  return cell.last === before.last && cell.count === 1 && same;
}

function mergeInto(cell, other) {
  const { min, max, peak } = cell;
  for (let lane = 0; lane < max.length; lane++) {
    if (other.max[lane] > max[lane] || Number.isNaN(max[lane])) {
      max[lane] = other.max[lane];
      if (peak) peak[lane] = other.peak[lane];
    }
    if (min && (other.min[lane] < min[lane] || Number.isNaN(min[lane])))
      min[lane] = other.min[lane];
  }
  cell.last = Math.max(cell.last, other.last);
  cell.count += other.count;
  cell.exact = undefined;
  cell.level = other.level;
}
