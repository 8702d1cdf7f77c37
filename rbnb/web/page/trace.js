// One channel's cells in a window, as traces.py makes them.

import { SECOND, between, later } from "./times.js";

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
};
const MAX_EVENTS = 200; // as in traces.py
const MAX_STEPS_JUDGED = 100;

export function unpack(buffer) {
  let at = 8 + new DataView(buffer).getUint32(0, true);
  const head = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, at - 8)));
  const traces = head.traces.map(({ name, origin, arrays, events }) => {
    const columns = {};
    for (const [key, dtype, size] of arrays) {
      columns[key] = new ARRAYS[dtype](buffer, at, size);
      at += 8 * Math.ceil(columns[key].byteLength / 8);
    }
    const texts = events.map(([time, text]) => ({ time: BigInt(time), text }));
    return new Trace(name, BigInt(origin), cellsOf(columns), texts);
  });
  return { ...head, traces };
}

function cellsOf({ first, last, count, min, max, exact }) {
  const lanes = max.length / count.length;
  const of = (array, index) => array?.slice(index * lanes, (index + 1) * lanes);
  if (min) [min, max] = [Array.from(min), Array.from(max)]; // for a few numbers, plain arrays are quicker
  return Array.from(count, (samples, index) => ({
    first: first[index],
    last: last[index],
    count: samples,
    min: of(min, index),
    max: of(max, index),
    exact: of(exact, index),
  }));
}

export class Trace {
  version = 0;

  /** The cells' times are lengths since `origin`. */
  constructor(name, origin = 0n, cells = [], events = []) {
    Object.assign(this, { name, origin, cells, events });
  }

  get newest() {
    return this.cells.length ? this.timeOf(this.cells.at(-1).last) : null;
  }

  timeOf(length) {
    return later(this.origin, length);
  }

  /** Goes on with a later trace, which may repeat its end. Cells within `width` become one. */
  extend(news, width) {
    if (!this.cells.length) this.origin = news.origin;
    const shift = between(this.origin, news.origin);
    for (const each of news.cells) {
      const [first, last, before] = [each.first + shift, each.last + shift, this.cells.at(-1)];
      if (!before || (first > before.last && last - before.first >= width)) {
        // Copied, since the same news may extend a trace that is loaded meanwhile.
        this.cells.push({
          first,
          last,
          count: each.count,
          min: each.min?.slice(),
          max: each.max.slice(),
          exact: undefined,
        });
      } else if (
        last >= before.first &&
        !(last === before.last && each.count === 1 && same(each, before))
      ) {
        absorb(before, each, last);
      }
    }
    this.version++;
  }

  /** `repeated` says that it may have some of these already. */
  addEvents(events, repeated) {
    const known = (event) =>
      this.events.some((each) => each.time === event.time && each.text === event.text);
    const since = this.events.at(-1)?.time;
    const fresh = events.filter((event) => !repeated || !(event.time < since || known(event)));
    this.events = [...this.events, ...fresh].slice(-MAX_EVENTS);
  }

  /** Keeps the one cell that leads into the window. */
  forget(before) {
    this.cells.splice(0, Math.max(this.indexAt(before) - 1, 0));
  }

  /** Of the first cell that reaches this time. */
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

  /** The cells that touch this stretch of time, and `margin` more on each side. */
  within(start, end, margin = 0) {
    let stop = this.indexAt(end);
    if (this.cells[stop]?.first < between(this.origin, end)) stop++;
    return this.cells.slice(Math.max(this.indexAt(start) - margin, 0), stop + margin);
  }

  /** The cell that is closest to this time, and how far it is. */
  nearest(time) {
    const [index, length] = [this.indexAt(time), between(this.origin, time)];
    const [before, after] = [this.cells[index - 1], this.cells[index]];
    const [back, ahead] = [
      length - (before?.last ?? -Infinity),
      (after?.first ?? Infinity) - length,
    ];
    return back <= ahead
      ? { cell: before, distance: back }
      : { cell: after, distance: Math.max(ahead, 0) };
  }

  /**
   * Cells that are further apart than this have a gap between them.
   *
   * At a steady rate one missing sample is a gap. With explicit times nothing says what is missing,
   * so it takes four times the usual step, which readings at random times exceed once in 250.
   */
  longestStep(channel, pixel) {
    const { cells } = this;
    const steps = [];
    const stride = Math.ceil(cells.length / MAX_STEPS_JUDGED);
    for (let at = 1; at < cells.length; at += stride)
      steps.push(cells[at].first - cells[at - 1].last);
    steps.sort((a, b) => a - b);
    let usual = steps[Math.floor(steps.length * 0.75)];
    if (steps.length < 8) {
      const mean = between(channel.oldest ?? 0n, channel.newest ?? 0n) / (channel.samples - 1);
      usual = channel.rate ? SECOND / channel.rate : channel.samples > 1 ? mean : Infinity;
    }
    return channel.rate ? Math.max(1.9 * usual, pixel / 2) : Math.max(4 * usual, 3 * pixel);
  }
}

const same = (a, b) => a.max.every((value, lane) => Object.is(value, b.max[lane]));

function absorb(cell, other, last) {
  for (let lane = 0; lane < cell.max.length; lane++) {
    if (other.max[lane] > cell.max[lane] || Number.isNaN(cell.max[lane]))
      cell.max[lane] = other.max[lane];
    if (cell.min && (other.min[lane] < cell.min[lane] || Number.isNaN(cell.min[lane])))
      cell.min[lane] = other.min[lane];
  }
  cell.last = Math.max(cell.last, last);
  cell.count += other.count;
  cell.exact = undefined;
}
