// The moment that the readouts are for. Where samples can be told apart, it is that of a sample.

import { isSample } from "./gaps.js";
import { earliest, later, latest } from "./times.js";
import { nearestEvent } from "./trace.js";

export const REACH_PIXELS = 3; // so that a spike can be read without a perfect aim
const SNAP_PIXELS = 12; // to a sample that no sloping line leads to
const MAX_CROWD = 100; // of samples within reach; more are a burst, and slow to compare
const STEP = 1 / 100; // of the window, where there are no samples to step by

export class Cursor {
  place = null; // in the window, from 0 to 1
  moves = 0;
  #over = null; // the channels of the panel that the pointer is on, and how high in its frame
  #chosen = null; // the sample or event that the keys or a click have reached

  constructor(view, feed) {
    Object.assign(this, { view, feed });
  }

  point(place, over = null) {
    [this.place, this.#over, this.#chosen] = [place, over, null];
    this.moves++;
  }

  /** Rests on this very sample or event, though others may be as close. */
  choose(found) {
    this.point(this.view.placeOf(found.time), this.#over && { names: this.#over.names });
    this.#chosen = found;
  }

  /** By a sample if that is close enough. It pans at the edge. */
  step(direction, pixel) {
    const { view } = this;
    view.mode = "paused";
    if (this.place === null) return this.point(0.5);
    const { name, cell, event } = this.resolve(pixel);
    const trace = this.feed.traces.get(name);
    const isIt = ({ time, text }) => time === event.time && text === event.text;
    const index = event ? trace?.events.findIndex(isIt) : trace?.cells.indexOf(cell);
    const next =
      index >= 0 &&
      (event
        ? onEvent(trace, trace.events[index + direction])
        : onCell(trace, trace.cells[index + direction]));
    const time = next ? next.time : view.timeAt(this.place + direction * STEP);
    view.show(latest(earliest(view.start, time), later(time, 1 - view.span)));
    if (next) this.choose(next);
    else this.point(view.placeOf(time), this.#over && { names: this.#over.names });
  }

  /**
   * Null, or its `time` and the panel it is `over`. On a sample, it also has the channel's `name`,
   * and the `cell` or the `event`.
   */
  resolve(pixel) {
    if (this.place === null) return null;
    const [time, over] = [this.view.timeAt(this.place), this.#over];
    const traces = (over?.names ?? this.view.selectedPlot)
      .map((name) => this.feed.traces.get(name))
      .filter(Boolean);
    const found =
      this.#stillChosen() ||
      (over && highestSpike(traces, time, pixel)) ||
      this.#nearest(traces, time, pixel);
    return { time, ...found, over };
  }

  #stillChosen() {
    const chosen = this.#chosen;
    if (!chosen || this.view.placeOf(chosen.time) !== this.place) return null;
    const trace = this.feed.traces.get(chosen.name);
    return (chosen.event ? trace : trace?.cells.includes(chosen.cell)) ? chosen : null;
  }

  #nearest(traces, time, pixel) {
    const { start, end, span } = this.view;
    const distance = (found) => Math.abs(Number(found.time - time));
    return traces
      .map((trace) => sampleNear(trace, time, pixel, span))
      .filter((found) => found && found.time >= start && found.time <= end)
      .sort((a, b) => distance(a) - distance(b))[0];
  }
}

const onEvent = ({ name }, event) => event && { name, event, time: event.time };
const onCell = (trace, cell) =>
  cell && isSample(cell) && { name: trace.name, cell, time: trace.timeOf(cell.first) };

/** The sample that a user means who points at this time, if any. */
function sampleNear(trace, time, pixel, span) {
  const reach = trace.reachAt(time, SNAP_PIXELS * pixel);
  if (trace.events.length) {
    const event = nearestEvent(trace.events, time, SNAP_PIXELS * pixel);
    return trace.listsFrom(time) && onEvent(trace, event);
  }
  const { cell, distance } = trace.nearest(time);
  if (cell && !cell.min) return onCell(trace, trace.stripeAt(time, reach));
  // In a gap there is nothing to read, and on a level the next change has another value.
  const isFlat = trace.gapAt(time) > 0 || trace.holds;
  return distance <= (isFlat ? reach : span / 4) && onCell(trace, cell);
}

/** Of samples that are too close to aim at, the one that stands out most from all around it. */
function highestSpike(traces, time, pixel) {
  let [best, highest] = [null, 0];
  for (const trace of traces) {
    const reach = trace.reachAt(time, REACH_PIXELS * pixel);
    const near = trace.around(time, reach).filter((cell) => cell.min && isSample(cell));
    if (near.length < 3 || near.length > MAX_CROWD) continue;
    // With one more on each side, the top of a slope or a step is no spike.
    const around = trace.within(later(time, -reach), later(time, reach), 1);
    for (let lane = 0; lane < near[0].max.length; lane++) {
      for (const cell of near) {
        const others = around.filter((each) => each !== cell).map((each) => each.max[lane]);
        const [low, high] = [Math.min(...others), Math.max(...others)];
        const height = Math.max(cell.max[lane] - high, low - cell.max[lane]);
        if (height > Math.max(high - low, highest)) [best, highest] = [onCell(trace, cell), height];
      }
    }
  }
  return best;
}
