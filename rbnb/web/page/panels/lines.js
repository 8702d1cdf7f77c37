// Numbers and short arrays: a band from minimum to maximum, or the samples themselves when close.

import { REACH_PIXELS } from "../cursor.js";
import { make, write } from "../dom.js";
import { isSample } from "../gaps.js";
import { clamp, digitsFor, exactly, indexText, rounded, withUnit } from "../numbers.js";
import { Band } from "../renderers.js";
import { lastOf, offsetText } from "./ages.js";
import { NOTHING, Panel } from "./panel.js";
import { shapesOf } from "./shapes.js";

const SAME_MOMENT_PIXELS = 1.5; // between the samples of two channels
const LARGEST = 1e300; // beyond this, the length of an axis is no longer a float

export class Lines extends Panel {
  #lanes = [];
  #offset = make("span", { className: "scale" });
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
        const setters = Object.entries(glyphs).map(([shape, glyph]) => [
          shape,
          figure.addGlyph(glyph, ["x", "y"]),
        ]);
        const show = this.addEntry(label, colour, lane ? null : name);
        this.#lanes.push({ name, lane, band, setters, show });
      }
    }
    this.legend.append(this.#offset);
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
    write(this.#offset, base ? `axis: value ${base < 0 ? "+" : "−"} ${Math.abs(base)}` : "");
  }

  read(scene, at) {
    for (const { name, lane, show } of this.#lanes) {
      const channel = scene.catalog.channels.get(name);
      const { cells, age } = at ? readAt(scene, name, at) : readLast(scene, name);
      if (!channel || !cells.length) show(NOTHING);
      else show(withUnit(this.#text(cells, lane, channel.dtype, at), channel.unit), age);
    }
  }

  /** A sample at the cursor has all its digits, and anything else those that the plot can show. */
  #text(cells, lane, dtype, at) {
    const numbers = cells.filter((cell) => !Number.isNaN(cell.max[lane]));
    if (!numbers.length) return "NaN";
    const low = Math.min(...numbers.map((cell) => cell.min[lane]));
    const high = Math.max(...numbers.map((cell) => cell.max[lane]));
    const [whole, resolution] = [
      !/float|complex/.test(dtype),
      (this.#range.high - this.#range.low) / 1000,
    ];
    const text = (value) =>
      whole ? exactly(value, dtype) : rounded(value, digitsFor(value, resolution));
    if (low !== high) return `${text(low)} … ${text(high)}`;
    return at || whole ? exactly(numbers[0].exact?.[lane] ?? high, dtype) : text(high);
  }
}

function readLast(scene, name) {
  const { cell, age } = lastOf(scene, name);
  return { cells: cell ? [asItEnds(cell)] : [], age };
}

/** The `cells` that stand for a channel at the cursor, and their `age` if they are from beside it. */
function readAt({ traces, pixel, feed }, name, at) {
  const [trace, { time }] = [traces.get(name), at];
  if (!trace) return { cells: [] };
  if (at.cell && at.name === name) return { cells: [at.cell] };
  const then = at.name ? trace.around(time, 0).filter(isSample) : [];
  if (then.length) return { cells: then };
  // On another channel's sample the time is exact, so what lies beside it is another reading.
  const isExact = at.name && (trace.holds || trace.gapAt(time) > 0);
  const near = trace.around(time, trace.reachAt(time, (isExact ? 0.5 : REACH_PIXELS) * pixel));
  const last = trace.at(time);
  if (trace.holds && (!near.length || (isExact && near.every(isSample))))
    return { cells: last && time <= feed.link.now ? [asItEnds(last)] : [] };
  const cells = near.length || !last ? near : [last];
  const same = (at.name ? SAME_MOMENT_PIXELS : REACH_PIXELS) * pixel;
  return { cells, age: cells.length === 1 && offsetText(trace, cells[0], time, same) };
}

/** A bool's cell with only the level that it ends with, where that is known. */
function asItEnds(cell) {
  const { level } = cell;
  return level && !level.some(Number.isNaN) ? { ...cell, min: level, max: level } : cell;
}

/** While the window moves, the axis stays put for as long as it suits. */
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
  const suits = least > before.low && most < before.high && size > (before.high - before.low) / 2;
  if (moving && suits) return before;
  const margin = size * (flat ? 0.5 : moving ? 0.12 : 0.06);
  // Labels of many digits would not fit beside the plot, so the axis counts from a round base.
  const power = Math.ceil(Math.log10(size)) + 1;
  const far = magnitude > size * (magnitude < 1e6 && magnitude > 0.01 ? 1e4 : 100);
  const base = far ? Number(`${Math.round(least / 10 ** power)}e${power}`) : 0;
  return { base, low: least - margin, high: most + margin };
}
