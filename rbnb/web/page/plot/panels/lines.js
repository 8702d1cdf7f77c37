// The panel for numbers and short arrays.
//
// It draws a band from minimum to maximum or, when zoomed in, a line through the samples.

import { createSpan, setText } from "../../base/dom.js";
import { clamp, digitsFor, exactly, indexText, rounded, withUnit } from "../../base/numbers.js";
import { isSample } from "../../data/gaps.js";
import { unitsIn, unitsOf, unitsText } from "../../data/units.js";
import { PICK_RADIUS_PIXELS } from "../cursor.js";
import { Band } from "../renderers.js";
import { shapesOf } from "./line_geometry.js";
import { NOTHING, Panel, fateText } from "./panel.js";
import { lastCellOf, offsetText } from "./value_age.js";

const SAME_MOMENT_PIXELS = 1.5; // samples of two channels that are this close count as simultaneous
const LARGEST = 1e300; // beyond this, the length of an axis is no longer a float

export class LinePanel extends Panel {
  #lanes = [];
  #offset = createSpan("scale");
  #units = createSpan("scale");
  #range = { base: 0, low: 0, high: 1 };

  constructor(channels, actions, colours) {
    super("lines", channels, actions);
    const { figure } = this;
    const lanes = channels.reduce((sum, channel) => sum + channel.numbers, 0);
    figure.addValueAxis({ whole: channels.every(({ dtype }) => /bool|int/.test(dtype)) });
    figure.addGrid();
    for (const { name, numbers, shape, dtype } of channels) {
      for (let lane = 0; lane < numbers; lane++) {
        const [colour, x, y] = [colours.of(name, lane), { field: "x" }, { field: "y" }];
        const label = numbers === 1 ? name : `${lane ? "" : name}[${indexText(lane, shape)}]`;
        const pen = { x, y, line_color: colour, line_width: 1.5, line_join: "bevel" };
        const dots = new Bokeh.Scatter({ x, y, size: 5, fill_color: colour, line_color: null });
        const band = new Band(colour, lanes);
        figure.plot.add_renderers(band);
        const glyphs = { line: new Bokeh.Line(pen), dots };
        if (dtype === "bool") glyphs.held = new Bokeh.Line({ ...pen, line_dash: [6, 2] });
        const setterOf = ([shape, glyph]) => [shape, figure.addGlyph(glyph, ["x", "y"])];
        const setters = Object.entries(glyphs).map(setterOf);
        const show = this.addEntry(label, colour, lane ? null : name);
        this.#lanes.push({ name, lane, band, setters, show });
      }
    }
    this.legend.append(this.#units, this.#offset);
  }

  draw(scene) {
    const shapes = this.#lanes.map(({ name, lane }) => shapesOf(scene, name, lane));
    this.#range = rangeOf(shapes, this.#range, scene.view.mode !== "paused");
    const { base, low, high } = this.#range;
    const [floor, ceiling] = [2 * low - high, 2 * high - low]; // for infinite values
    const onAxis = (value) => clamp(value, floor, ceiling) - base;
    const columns = ({ x, y }) => ({ x: new Float64Array(x), y: new Float64Array(y.map(onAxis)) });
    this.#lanes.forEach(({ band, setters }, index) => {
      Object.assign(band, { base, stretches: shapes[index].band });
      for (const [shape, set] of setters) set(columns(shapes[index][shape]));
    });
    this.figure.setValueRange(low - base, high - base);
    setText(this.#offset, base ? `axis: value ${base < 0 ? "+" : "−"} ${Math.abs(base)}` : "");
    setText(this.#units, this.names.flatMap((name) => this.#unitChange(scene, name)).join("; "));
  }

  /** Returns a note if the channel's unit changes within the window. */
  #unitChange({ catalog, traces, view }, name) {
    const units = unitsIn(catalog.channels.get(name), traces.get(name), view.start, view.end);
    if (units.length < 2) return [];
    return [`${this.names.length > 1 ? name : "unit"}: ${unitsText(units)}`];
  }

  updateReadout(scene, at) {
    for (const { name, lane, show } of this.#lanes) {
      const channel = scene.catalog.channels.get(name);
      const { cells, age } = at ? readAt(scene, name, at) : readLast(scene, name);
      if (!channel) show(fateText(scene.catalog, name) ?? NOTHING);
      else if (!cells.length) show(NOTHING);
      else {
        const unit = unitsText(unitsOf(channel, scene.traces.get(name), cells));
        show(withUnit(this.#text(cells, lane, channel.dtype, at), unit), age);
      }
    }
  }

  /**
   * Formats a lane's value or range for the legend.
   *
   * A sample at the cursor has all its digits, and anything else only those that the plot can show.
   */
  #text(cells, lane, dtype, at) {
    const numbers = cells.filter((cell) => !Number.isNaN(cell.max[lane]));
    if (!numbers.length) return "NaN";
    const low = Math.min(...numbers.map((cell) => cell.min[lane]));
    const high = Math.max(...numbers.map((cell) => cell.max[lane]));
    const whole = !/float|complex/.test(dtype);
    const resolution = (this.#range.high - this.#range.low) / 1000;
    const text = (value) =>
      whole ? exactly(value, dtype) : rounded(value, digitsFor(value, resolution));
    if (low !== high) return `${text(low)} … ${text(high)}`;
    return at || whole ? exactly(numbers[0].exact?.[lane] ?? high, dtype) : text(high);
  }
}

function readLast(scene, name) {
  const { cell, age } = lastCellOf(scene, name);
  return { cells: cell ? [withFinalLevel(cell)] : [], age };
}

/** Returns a channel's `cells` at the cursor, and their `age` if they are only near it. */
function readAt({ traces, pixel, loader }, name, at) {
  const [trace, { time }] = [traces.get(name), at];
  if (!trace) return { cells: [] };
  if (at.cell && at.name === name) return { cells: [at.cell] };
  const then = at.name ? trace.around(time, 0).filter(isSample) : [];
  if (then.length) return { cells: then };
  // When the cursor is on another channel's sample, its time is exact. A cell beside that time then
  // belongs to another moment.
  const isExact = at.name && (trace.holdsLevel || trace.gapAt(time) > 0);
  const radius = trace.radiusAt(time, (isExact ? 0.5 : PICK_RADIUS_PIXELS) * pixel);
  const near = trace.around(time, radius);
  const last = trace.at(time);
  if (trace.holdsLevel && (!near.length || (isExact && near.every(isSample))))
    return { cells: last && time <= loader.connection.now ? [withFinalLevel(last)] : [] };
  const cells = near.length || !last ? near : [last];
  const same = (at.name ? SAME_MOMENT_PIXELS : PICK_RADIUS_PIXELS) * pixel;
  return { cells, age: cells.length === 1 && offsetText(trace, cells[0], time, same) };
}

/** Returns a bool's cell reduced to the level that it ends with, where that is known. */
function withFinalLevel(cell) {
  const { level } = cell;
  return level && !level.some(Number.isNaN) ? { ...cell, min: level, max: level } : cell;
}

/** Returns the range of the value axis. While the window moves, it is kept as long as it fits. */
function rangeOf(shapes, before, moving) {
  let [least, most] = [Infinity, -Infinity];
  const lists = shapes.flatMap(({ band, line, dots, bounds }) => [
    bounds,
    line.y,
    dots.y,
    ...band.flatMap(({ low, high }) => [low, high]),
  ]);
  for (const values of lists) {
    for (const value of values) {
      if (value < least && value > -Infinity) least = value;
      if (value > most && value < Infinity) most = value;
    }
  }
  if (least > most) return before;
  [least, most] = [least, most].map((each) => clamp(each, -LARGEST, LARGEST));
  const magnitude = Math.abs(most);
  const flat = most - least <= magnitude * 1e-14;
  const size = flat ? magnitude / 5 || 1 : most - least;
  const stillFits =
    least > before.low && most < before.high && size > (before.high - before.low) / 2;
  if (moving && stillFits) return before;
  const margin = size * (flat ? 0.5 : moving ? 0.12 : 0.06);
  // Labels of many digits would not fit beside the plot, so the axis counts from a round base.
  const power = Math.ceil(Math.log10(size)) + 1;
  const far = magnitude > size * (magnitude < 1e6 && magnitude > 0.01 ? 1e4 : 100);
  const base = far ? Number(`${Math.round(least / 10 ** power)}e${power}`) : 0;
  return { base, low: least - margin, high: most + margin };
}
