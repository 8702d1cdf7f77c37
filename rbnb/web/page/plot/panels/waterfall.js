// The panel for long arrays, such as spectra: an image with each number's maximum as a colour.

import { createElement, createSpan, setText } from "../../base/dom.js";
import { clamp, digitsFor, indexText, rounded, withUnit } from "../../base/numbers.js";
import { between } from "../../base/times.js";
import { unitsIn, unitsOf, unitsText } from "../../data/units.js";
import { PICK_RADIUS_PIXELS } from "../cursor.js";
import { NOTHING, Panel } from "./panel.js";
import { lastCellOf } from "./value_age.js";

const { ndarray } = Bokeh.require("core/util/ndarray");

const PIXELS_PER_COLUMN = 2;
const CELLS_JUDGED = 16;
const LOG_FROM_RATIO = 100;
const UNSCALED = { low: 0, high: 1, logarithmic: false }; // until a value is finite
const PALETTE = Bokeh.Palettes.Viridis256.map(
  (rgba) => `#${(rgba >>> 0).toString(16).padStart(8, "0")}`,
);

export class WaterfallPanel extends Panel {
  #ends = [createElement("span"), createElement("span")];
  #scale = UNSCALED;
  #numbers;
  #bins;
  #set;
  #show;

  constructor([channel], actions, colours) {
    super("waterfall", [channel], actions);
    this.#numbers = channel.numbers;
    this.#bins = new Bins(channel);
    const y = this.#bins.start - this.#bins.width / 2;
    if (this.#bins.rows > 1) this.figure.addFixedAxis(this.#bins.ticks);
    else this.figure.addValueAxis();
    this.figure.setValueRange(y, y + this.#bins.width * channel.numbers);
    const mapper = new Bokeh.LinearColorMapper({
      palette: PALETTE,
      low: 0,
      high: 1,
      nan_color: "#00000000",
    });
    const fields = { image: { field: "image" }, dh: { field: "dh" } };
    const image = new Bokeh.Image({ ...fields, x: 0, y, dw: 1, color_mapper: mapper });
    this.#set = this.figure.addGlyph(image, Object.keys(fields));
    this.#show = this.addEntry(channel.name, colours.of(channel.name), channel.name);
    const bar = createElement("i");
    bar.style.background = `linear-gradient(90deg, ${PALETTE.filter((_, index) => index % 51 === 0)})`;
    this.legend.append(createSpan("scale", this.#ends[0], bar, this.#ends[1]));
  }

  draw({ view, traces, catalog, pixel }) {
    const trace = traces.get(this.names[0]);
    const cells = trace?.within(view.start, view.end, 1) ?? [];
    if (!cells.length) return this.#set({ image: [], dh: [] });
    this.#scale = scaleOf(cells, this.#scale, view.mode !== "paused");
    const { low, high, logarithmic } = this.#scale;
    const measure = logarithmic ? (value) => Math.log(Math.max(value, low)) : Number;
    const [floor, height] = [measure(low), measure(high) - measure(low)];

    // A row of the image is at least a pixel high, or a narrow peak could fall between two.
    const lanes = cells[0].max.length;
    const perRow = Math.ceil(lanes / this.figure.height);
    const rows = Math.ceil(lanes / perRow);
    const columns = Math.ceil(view.span / pixel / PIXELS_PER_COLUMN);
    const shift = between(view.start, trace.origin);
    const column = (length) => Math.floor(((shift + length) / view.span) * columns);
    const image = new Float32Array(rows * columns).fill(NaN);
    const shades = new Float32Array(lanes);
    const skipped = trace.cells.indexOf(cells[0]);
    cells.forEach((cell, index) => {
      const until = trace.stripeEnd(skipped + index);
      const [from, to] = [column(cell.first), Math.max(column(until), column(cell.first) + 1)];
      cell.max.forEach((value, lane) => {
        shades[lane] = clamp((measure(value) - floor) / height, 0, 1);
      });
      for (let x = Math.max(from, 0); x < Math.min(to, columns); x++) {
        for (let lane = 0; lane < lanes; lane++) {
          const at = Math.floor(lane / perRow) * columns + x;
          if (shades[lane] > image[at] || Number.isNaN(image[at])) image[at] = shades[lane];
        }
      }
    });
    const dh = rows * perRow * Math.ceil(this.#numbers / lanes) * this.#bins.width;
    this.#set({ image: [ndarray(image, { dtype: "float32", shape: [rows, columns] })], dh: [dh] });
    if (this.#scale === UNSCALED) return;
    const channel = catalog.channels.get(this.names[0]);
    const unit = unitsText(unitsIn(channel, traces.get(this.names[0]), view.start, view.end));
    setText(this.#ends[0], rounded(low, 3));
    setText(this.#ends[1], withUnit(rounded(high, 3), unit) + (logarithmic ? " (log)" : ""));
  }

  /** Shows the highest value near the pointer if that is on this panel, or else the peak. */
  updateReadout(scene, at) {
    const [[name], { traces, catalog, pixel }] = [this.names, scene];
    const { cell, age } = at
      ? { cell: traces.get(name)?.stripeAt(at.time, PICK_RADIUS_PIXELS * pixel) }
      : lastCellOf(scene, name);
    if (!cell) return this.#show(NOTHING);
    const [values, height] = [cell.max, at?.over?.names[0] === name ? at.over.height : undefined];
    const grouped = Math.ceil(this.#numbers / values.length);
    const laneAt = (share) =>
      clamp(Math.floor((share * this.#numbers) / grouped), 0, values.length - 1);
    const radius = PICK_RADIUS_PIXELS / this.figure.height;
    const [from, to] =
      height === undefined
        ? [0, values.length - 1]
        : [height - radius, height + radius].map(laneAt);
    let lane = from;
    for (let next = from; next <= to; next++)
      if (values[next] > values[lane] || Number.isNaN(values[lane])) lane = next;

    const unit = unitsText(unitsOf(catalog.channels.get(name), traces.get(name), [cell]));
    const value = withUnit(rounded(values[lane], 4), unit);
    // Silence has no peak, and nor has a sample that is all NaN.
    if (!(values[lane] > -Infinity)) return this.#show(value, age);
    const where = this.#bins.text(lane * grouped + (cell.peak?.[lane] ?? 0));
    this.#show(`${height === undefined ? "peak " : ""}${value} at ${where}`, age);
  }
}

/** Returns the ends of the colour scale: from the noise floor to the highest value. */
function scaleOf(cells, before, moving) {
  // Sample only cells with finite values, so that a short sound in long silence is not missed.
  const finite = cells.filter(({ max }) => max.some(Number.isFinite));
  const stride = Math.ceil(finite.length / CELLS_JUDGED);
  const some = finite.filter((_, index) => index % stride === 0).flatMap(({ max }) => [...max]);
  const values = new Float64Array(some.filter(Number.isFinite)).sort();
  if (!values.length) return before;
  let high = -Infinity;
  for (const { max } of cells)
    for (const value of max) if (value > high && value < Infinity) high = value;
  const low = values[Math.floor(values.length / 20)];
  const logarithmic =
    low > 0 && values[0] >= 0 && high > LOG_FROM_RATIO * values[values.length >> 1];
  const scale = { low, high: high > low ? high : low + (Math.abs(low) || 1), logarithmic };
  // While the window moves, keep the old scale as long as it is close.
  const measure = logarithmic ? Math.log : Number;
  const tolerance = (measure(scale.high) - measure(low)) / 10;
  const isNear = (end) => Math.abs(measure(scale[end]) - measure(before[end])) < tolerance;
  const alike = before !== UNSCALED && before.logarithmic === logarithmic;
  return moving && alike && isNear("low") && isNear("high") ? before : scale;
}

const MAX_TICKS = 4;

/**
 * What the numbers of a waterfall stand for, such as frequencies.
 *
 * A channel's attributes describe only its last axis. So an array of several axes, such as the
 * spectrum of stereo sound, is shown as a stack of rows with the same bins.
 */
class Bins {
  #outer; // the shape of the stack
  #plain; // true if the attributes say nothing, so the axis shows the index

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

  /** The ticks for a stack of rows, as a map from each one's value on the axis to its label. */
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

  /** Describes the bin of the number at `place`, counted through all rows: "440 Hz ±5". */
  text(place) {
    const { start, width, count, rows, unit } = this;
    if (this.#plain) return `${place}`;
    const row = rows > 1 ? `[${indexText(Math.floor(place / count), this.#outer)}] ` : "";
    const middle = start + width * (place % count);
    const digits = digitsFor(middle, width / 100);
    return `${row}${withUnit(rounded(middle, digits), unit)} ±${rounded(width / 2, 3)}`;
  }
}
