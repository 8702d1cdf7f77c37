// The moment that the readouts are for. Where samples can be told apart, it is that of a sample.

import { earliest, later, latest } from "./times.js";
import { isSample } from "./trace.js";

export const REACH_PIXELS = 3; // so that a spike can be read without a perfect aim
const STEP = 1 / 100; // of the window, where there are no samples to step by

export class Cursor {
  place = null; // in the window, from 0 to 1
  moves = 0;
  #over = null; // the channels of the panel that the pointer is on, and how high in its frame
  #stepped = null; // the cell that the keys have reached

  constructor(view, feed) {
    Object.assign(this, { view, feed });
  }

  point(place, over = null) {
    [this.place, this.#over, this.#stepped] = [place, over, null];
    this.moves++;
  }

  /** By a sample if that is close enough. It pans at the edge. */
  step(direction, pixel) {
    const { view } = this;
    view.mode = "paused";
    if (this.place === null) return this.point(0.5);
    const { name, cell } = this.resolve(pixel);
    const trace = this.feed.traces.get(name);
    const next = cell && trace.cells[trace.cells.indexOf(cell) + direction];
    const time =
      next && isSample(next)
        ? trace.timeOf(next.first)
        : view.timeAt(this.place + direction * STEP);
    view.show(latest(earliest(view.start, time), later(time, 1 - view.span)));
    this.point(view.placeOf(time), this.#over && { names: this.#over.names });
    this.#stepped = next && isSample(next) ? { name, cell: next } : null;
  }

  /** Null, or its `time`, the panel it is `over` and, if it is on a sample, its `name` and `cell`. */
  resolve(pixel) {
    if (this.place === null) return null;
    const [time, over] = [this.view.timeAt(this.place), this.#over];
    const traces = (over?.names ?? this.view.selectedPlot)
      .map((name) => this.feed.traces.get(name))
      .filter(Boolean);
    const stepped =
      traces.some((trace) => trace.cells.includes(this.#stepped?.cell)) && this.#stepped;
    const found =
      stepped || (over && mostStriking(traces, time, pixel)) || this.#nearest(traces, time);
    return found
      ? { ...found, over, time: this.feed.traces.get(found.name).timeOf(found.cell.first) }
      : { over, time };
  }

  #nearest(traces, time) {
    const { view } = this;
    const isShown = (trace, cell) => Math.abs(view.placeOf(trace.timeOf(cell.first)) - 0.5) <= 0.5;
    const [nearest] = traces
      .map((trace) => ({ trace, name: trace.name, ...trace.nearest(time) }))
      .filter(
        ({ trace, cell, distance }) => cell && distance < view.span / 4 && isShown(trace, cell),
      )
      .sort((a, b) => a.distance - b.distance);
    return nearest && isSample(nearest.cell) ? nearest : null;
  }
}

/** Of samples that are too close to aim at, the one furthest from their mean. */
function mostStriking(traces, time, pixel) {
  let [best, furthest] = [null, 0];
  for (const trace of traces) {
    const cells = trace
      .around(time, REACH_PIXELS * pixel)
      .filter((cell) => cell.min && isSample(cell));
    if (cells.length < 3) continue;
    for (let lane = 0; lane < cells[0].max.length; lane++) {
      const mean = cells.reduce((sum, cell) => sum + cell.max[lane], 0) / cells.length;
      for (const cell of cells) {
        const distance = Math.abs(cell.max[lane] - mean);
        if (distance > furthest) [best, furthest] = [{ name: trace.name, cell }, distance];
      }
    }
  }
  return best;
}
