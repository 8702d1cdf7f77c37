// Numbers and short arrays: a band from minimum to maximum, or the samples themselves when close.

import { make, write } from "../dom.js";
import { exactly, rounded, withUnit } from "../numbers.js";
import { Band } from "../renderers.js";
import { between, later } from "../times.js";
import { NOTHING, Panel } from "./panel.js";

const DOTS_FROM_PIXELS = 7; // between samples
const REACH_PIXELS = 2; // of the cursor, so that a spike can be read without a perfect aim
const OVERHANG = 0.05;

export class Lines extends Panel {
  #lanes = [];
  #offset = make("span", { className: "scale" });
  #range = null;

  constructor(channels, actions) {
    super(
      "lines",
      channels.map((channel) => channel.name),
      actions,
    );
    const { figure } = this;
    const lanes = channels.reduce((sum, channel) => sum + channel.numbers, 0);
    figure.addValueAxis();
    figure.addGrid();
    for (const { name, numbers, shape } of channels) {
      for (let lane = 0; lane < numbers; lane++) {
        const colour = actions.colourOf(name, lane);
        const label = numbers === 1 ? name : `${lane ? "" : name}[${indexText(lane, shape)}]`;
        const [x, y] = [{ field: "x" }, { field: "y" }];
        const glyphs = {
          line: new Bokeh.Line({ x, y, line_color: colour, line_width: 1.5, line_join: "bevel" }),
          dots: new Bokeh.Scatter({ x, y, size: 5, fill_color: colour, line_color: null }),
        };
        const band = new Band(colour, lanes);
        figure.plot.add_renderers(band);
        const setters = Object.entries(glyphs).map(([key, glyph]) => [
          key,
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
    const { base, low, high } = this.#scale(shapes, scene.view.mode !== "paused");
    const [floor, ceiling] = [2 * low - high, 2 * high - low]; // for infinite values
    this.#lanes.forEach(({ band, setters }, index) => {
      Object.assign(band, { base, stretches: shapes[index].band });
      for (const [key, set] of setters) {
        const { x, y } = shapes[index][key];
        set({
          x: Float64Array.from(x),
          y: Float64Array.from(y).map((each) => Math.min(Math.max(each, floor), ceiling) - base),
        });
      }
    });
    this.figure.setValueRange(low - base, high - base);
    write(this.#offset, base ? `axis: value ${base < 0 ? "+" : "−"} ${Math.abs(base)}` : "");
  }

  read({ view, traces, catalog, pixel }, time) {
    for (const { name, lane, show } of this.#lanes) {
      const [trace, channel] = [traces.get(name), catalog.channels.get(name)];
      const cells = trace && channel ? cellsAt(trace, channel, view, time, pixel) : [];
      show(
        cells.length
          ? withUnit(reading(cells, lane, channel.dtype, time !== null), channel.unit)
          : NOTHING,
      );
    }
  }

  /** While the window moves, the axis stays put for as long as it suits. */
  #scale(shapes, moving) {
    let [least, most] = [Infinity, -Infinity];
    for (const values of shapes.flatMap(({ band, line, dots }) => [
      line.y,
      dots.y,
      ...band.flatMap(({ low, high }) => [low, high]),
    ])) {
      for (const value of values) {
        if (value < least && value > -Infinity) least = value;
        if (value > most && value < Infinity) most = value;
      }
    }
    const before = this.#range;
    if (least > most) return before ?? { base: 0, low: 0, high: 1 };
    const size = most - least > Math.abs(most) * 1e-14 ? most - least : Math.abs(most) / 5 || 1;
    if (
      moving &&
      before &&
      least >= before.low &&
      most <= before.high &&
      size > (before.high - before.low) / 2
    )
      return before;
    const margin = size * (least === most ? 0.5 : moving ? 0.12 : 0.06);
    // Labels of many digits would not fit beside the plot.
    const round = Math.ceil(Math.log10(size)) + 1;
    const far = Math.abs(most) > size * (Math.abs(most) < 1e6 && Math.abs(most) > 0.01 ? 1e4 : 100);
    const base = far ? Number(`${Math.round(least / 10 ** round)}e${round}`) : 0;
    return (this.#range = { base, low: least - margin, high: most + margin });
  }
}

function indexText(lane, shape) {
  return shape
    .map((size, axis) => Math.floor(lane / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % size)
    .join(",");
}

/** One lane as points, in which NaN lifts the pen. */
function shapesOf({ view, traces, catalog, pixel }, name, lane) {
  const shapes = { band: [], line: { x: [], y: [] }, dots: { x: [], y: [] } };
  const [trace, channel] = [traces.get(name), catalog.channels.get(name)];
  if (!trace || !channel) return shapes;
  const cells = trace.within(view.start, view.end, 1);
  const shift = between(view.start, trace.origin);
  const place = (cell) => (shift + (cell.first + cell.last) / 2) / view.span;
  const add = (shape, x, y) => shape.x.push(x) && shape.y.push(y);
  const banded = cells.reduce((sum, cell) => sum + cell.count, 0) > 1.5 * cells.length;

  for (const stretch of stretchesOf(cells, lane, trace.longestStep(channel, pixel))) {
    const apart = (stretch.at(-1).first - stretch[0].first) / (stretch.length - 1) / pixel;
    if (stretch.length === 1 || (!banded && apart >= DOTS_FROM_PIXELS)) {
      for (const cell of stretch)
        if (Math.abs(place(cell) - 0.5) <= 0.5) add(shapes.dots, place(cell), cell.max[lane]);
    }
    if (banded) {
      const seen = stretch.filter((cell) => Math.abs(place(cell) - 0.5) <= 0.5 + OVERHANG);
      const [low, high] = [seen.map((cell) => cell.min[lane]), seen.map((cell) => cell.max[lane])];
      if (seen.length) shapes.band.push({ places: seen.map(place), low, high });
      continue;
    }
    stretch.forEach((cell, index) => {
      const x = Math.min(Math.max(place(cell), -OVERHANG), 1 + OVERHANG);
      const inner = stretch[x < 0 ? index + 1 : index - 1];
      if (x === place(cell)) {
        add(shapes.line, x, cell.max[lane]);
        if (cell.min[lane] !== cell.max[lane]) add(shapes.line, x, cell.min[lane]);
      } else if (inner) {
        // A sample far outside is brought in along its line, or it would set the scale.
        const share = (x - place(inner)) / (place(cell) - place(inner));
        add(shapes.line, x, inner.max[lane] + share * (cell.max[lane] - inner.max[lane]));
      }
    });
    add(shapes.line, NaN, NaN);
  }
  return shapes;
}

/** The cells between gaps and NaN. */
function* stretchesOf(cells, lane, longestStep) {
  let stretch = [];
  for (const cell of cells) {
    const missing = Number.isNaN(cell.max[lane]);
    if (stretch.length && (missing || cell.first - stretch.at(-1).last > longestStep)) {
      yield stretch;
      stretch = [];
    }
    if (!missing) stretch.push(cell);
  }
  if (stretch.length) yield stretch;
}

function cellsAt(trace, channel, view, time, pixel) {
  if (time === null) return trace.within(view.start, view.end).slice(-1);
  const { cell, distance } = trace.nearest(time);
  if (!cell || distance > Math.max(trace.longestStep(channel, pixel) / 2, 5 * pixel)) return [];
  if (cell.count === 1) return [cell];
  const near = trace.within(later(time, -REACH_PIXELS * pixel), later(time, REACH_PIXELS * pixel));
  return near.length ? near : [cell];
}

function reading(cells, lane, dtype, inFull) {
  const numbers = cells.filter((cell) => !Number.isNaN(cell.max[lane]));
  if (!numbers.length) return "NaN";
  const low = Math.min(...numbers.map((cell) => cell.min[lane]));
  const high = Math.max(...numbers.map((cell) => cell.max[lane]));
  if (low !== high) return `${rounded(low, inFull ? 6 : 4)} … ${rounded(high, inFull ? 6 : 4)}`;
  return inFull || !/float|complex/.test(dtype)
    ? exactly(numbers[0].exact?.[lane] ?? high, dtype)
    : rounded(high);
}
