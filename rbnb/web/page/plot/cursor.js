// The cursor: the time for which the legends show values. It snaps to a nearby sample.

import { earliest, later, latest } from "../base/times.js";
import { isSample } from "../data/gaps.js";
import { nearestEvent } from "../data/trace.js";

export const PICK_RADIUS_PIXELS = 3; // so that a spike can be read without a perfect aim
const SNAP_PIXELS = 12; // how far it snaps to a sample that no sloping line leads to
const MAX_SPIKE_CANDIDATES = 100; // more samples than this are a burst, and slow to compare
const STEP = 1 / 100; // a key's step as a share of the window, where there are no samples

/** Keeps the cursor's place in the window, and finds the sample that it points at. */
export class Cursor {
  place = null; // in the window, from 0 to 1
  moves = 0;
  #over = null; // the channel names of the panel under the pointer, and its height there
  #chosen = null; // the sample or event that was chosen by a key or a click

  constructor(view, loader) {
    Object.assign(this, { view, loader });
  }

  point(place, over = null) {
    [this.place, this.#over, this.#chosen] = [place, over, null];
    this.moves++;
  }

  /** Puts the cursor on exactly this sample or event, though others may be as close. */
  choose(found) {
    this.point(this.view.placeOf(found.time), this.#over && { names: this.#over.names });
    this.#chosen = found;
  }

  /** Moves to the next sample, or else by `STEP`, and pans the window at its edge. */
  step(direction, pixel) {
    const { view } = this;
    view.mode = "paused";
    if (this.place === null) return this.point(0.5);
    const { name, cell, event } = this.resolve(pixel);
    const trace = this.loader.traces.get(name);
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
   * Returns the cursor's `time` and the panel that it is `over`, or null if it is hidden.
   *
   * On a sample, the result also has the channel's `name`, and the `cell` or the `event`. `pixel`
   * is the length of time in one pixel.
   */
  resolve(pixel) {
    if (this.place === null) return null;
    const [time, over] = [this.view.timeAt(this.place), this.#over];
    const traces = (over?.names ?? this.view.selectedPlot)
      .map((name) => this.loader.traces.get(name))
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
    const trace = this.loader.traces.get(chosen.name);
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

/** Returns the sample that a user who points at this time probably means, if any. */
function sampleNear(trace, time, pixel, span) {
  const radius = trace.radiusAt(time, SNAP_PIXELS * pixel);
  if (trace.events.length) {
    const event = nearestEvent(trace.events, time, SNAP_PIXELS * pixel);
    return trace.listsFrom(time) && onEvent(trace, event);
  }
  const { cell, distance } = trace.nearest(time);
  if (cell && !cell.min) return onCell(trace, trace.stripeAt(time, radius));
  // Snap only a short way in a gap, which has nothing to read, and on a held level, whose next
  // sample has another value.
  const isFlat = trace.gapAt(time) > 0 || trace.holdsLevel;
  return distance <= (isFlat ? radius : span / 4) && onCell(trace, cell);
}

/** Among samples that are too close to aim at, returns the one that stands out most. */
function highestSpike(traces, time, pixel) {
  let [best, highest] = [null, 0];
  for (const trace of traces) {
    const radius = trace.radiusAt(time, PICK_RADIUS_PIXELS * pixel);
    const near = trace.around(time, radius).filter((cell) => cell.min && isSample(cell));
    if (near.length < 3 || near.length > MAX_SPIKE_CANDIDATES) continue;
    // Compare with one more cell on each side, so that the top of a slope or a step is no spike.
    const around = trace.within(later(time, -radius), later(time, radius), 1);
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
