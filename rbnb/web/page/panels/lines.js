// Numbers and short arrays: a band from minimum to maximum, or the samples themselves when close.

import { REACH_PIXELS } from "../cursor.js";
import { make, write } from "../dom.js";
import { clamp, digitsFor, exactly, indexText, rounded, withUnit } from "../numbers.js";
import { Band } from "../renderers.js";
import { isSample } from "../trace.js";
import { NOTHING, Panel } from "./panel.js";
import { shapesOf } from "./shapes.js";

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
    for (const { name, numbers, shape } of channels) {
      for (let lane = 0; lane < numbers; lane++) {
        const [colour, x, y] = [colours.of(name, lane), { field: "x" }, { field: "y" }];
        const label = numbers === 1 ? name : `${lane ? "" : name}[${indexText(lane, shape)}]`;
        const line = new Bokeh.Line({
          x,
          y,
          line_color: colour,
          line_width: 1.5,
          line_join: "bevel",
        });
        const dots = new Bokeh.Scatter({ x, y, size: 5, fill_color: colour, line_color: null });
        const band = new Band(colour, lanes);
        figure.plot.add_renderers(band);
        const [setLine, setDots] = [line, dots].map((glyph) => figure.addGlyph(glyph, ["x", "y"]));
        const show = this.addEntry(label, colour, lane ? null : name);
        this.#lanes.push({ name, lane, band, setLine, setDots, show });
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
    this.#lanes.forEach(({ band, setLine, setDots }, index) => {
      Object.assign(band, { base, stretches: shapes[index].band });
      setLine(columns(shapes[index].line));
      setDots(columns(shapes[index].dots));
    });
    this.figure.setValueRange(low - base, high - base);
    write(this.#offset, base ? `axis: value ${base < 0 ? "+" : "−"} ${Math.abs(base)}` : "");
  }

  read({ view, traces, catalog, pixel }, at) {
    for (const { name, lane, show } of this.#lanes) {
      const [trace, channel] = [traces.get(name), catalog.channels.get(name)];
      const found = at ? trace && cellsAt(trace, at, pixel) : [trace?.lastBefore(view.end)];
      const cells = found?.filter(Boolean) ?? [];
      show(
        channel && cells.length
          ? withUnit(this.#text(cells, lane, channel.dtype, at), channel.unit)
          : NOTHING,
      );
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

function cellsAt(trace, { time, name, cell }, pixel) {
  if (cell && name === trace.name) return [cell];
  const near = trace.around(time, REACH_PIXELS * pixel);
  const then = cell
    ? near.filter((each) => trace.timeOf(each.first) === time && isSample(each))
    : [];
  return [then, near].find((cells) => cells.length) ?? [trace.at(time, 0)];
}

/** While the window moves, the axis stays put for as long as it suits. */
function rangeOf(shapes, before, moving) {
  let [least, most] = [Infinity, -Infinity];
  const lists = shapes.flatMap(({ band, line, dots }) => [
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
  const suits = least >= before.low && most <= before.high && size > (before.high - before.low) / 2;
  if (moving && suits) return before;
  const margin = size * (flat ? 0.5 : moving ? 0.12 : 0.06);
  // Labels of many digits would not fit beside the plot, so the axis counts from a round base.
  const power = Math.ceil(Math.log10(size)) + 1;
  const far = magnitude > size * (magnitude < 1e6 && magnitude > 0.01 ? 1e4 : 100);
  const base = far ? Number(`${Math.round(least / 10 ** power)}e${power}`) : 0;
  return { base, low: least - margin, high: most + margin };
}
