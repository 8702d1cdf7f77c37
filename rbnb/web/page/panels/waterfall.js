// Long arrays, such as spectra: the maximum of each number as a colour.

import { make, write } from "../dom.js";
import { rounded, withUnit } from "../numbers.js";
import { between } from "../times.js";
import { NOTHING, Panel } from "./panel.js";

const { ndarray } = Bokeh.require("core/util/ndarray");

const PIXELS_PER_COLUMN = 2;
const CELLS_JUDGED = 16;
const LOG_FROM_RATIO = 100;
const PALETTE = Bokeh.Palettes.Viridis256.map(
  (rgba) => `#${(rgba >>> 0).toString(16).padStart(8, "0")}`,
);

export class Waterfall extends Panel {
  #mapper = new Bokeh.LinearColorMapper({
    palette: PALETTE,
    low: 0,
    high: 1,
    nan_color: "#00000000",
  });
  #ends = [make("span"), make("span")];
  #scale = null;
  #set;
  #show;

  constructor([channel], actions) {
    super("waterfall", [channel.name], actions);
    const { bin_start: start, bin_width: width, bin_unit: unit } = channel.attributes;
    this.start = Number.isFinite(start) ? start : 0;
    this.step = Number.isFinite(width) && width > 0 ? width : 1;
    this.unit = typeof unit === "string" ? unit : "";
    const [y, dh] = [this.start - this.step / 2, this.step * channel.numbers];
    this.figure.addValueAxis();
    this.figure.setValueRange(y, y + dh);
    const image = new Bokeh.Image({
      image: { field: "image" },
      x: 0,
      y,
      dw: 1,
      dh: { field: "dh" },
      color_mapper: this.#mapper,
    });
    this.#set = this.figure.addGlyph(image, ["image", "dh"]);
    this.#show = this.addEntry(channel.name, actions.colourOf(channel.name, 0), channel.name);
    const bar = make("i");
    bar.style.background = `linear-gradient(90deg, ${PALETTE.filter((_, index) => index % 51 === 0)})`;
    this.legend.append(make("span", { className: "scale" }, this.#ends[0], bar, this.#ends[1]));
  }

  draw({ view, traces, catalog, pixel }) {
    const [trace, channel] = [traces.get(this.names[0]), catalog.channels.get(this.names[0])];
    const cells = trace && channel ? trace.within(view.start, view.end, 1) : [];
    if (!cells.length) return this.#set({ image: [], dh: [] });
    const { low, high, logarithmic } = this.#judge(cells, view.mode !== "paused");
    const [lanes, columns] = [
      cells[0].max.length,
      Math.ceil(view.span / pixel / PIXELS_PER_COLUMN),
    ];
    // A row of the image is at least a pixel high, or a narrow peak could fall between two.
    const perRow = Math.ceil(lanes / this.figure.height);
    const rows = Math.ceil(lanes / perRow);
    const shift = between(view.start, trace.origin);
    const column = (length) => Math.floor(((shift + length) / view.span) * columns);
    const longestStep = trace.longestStep(channel, PIXELS_PER_COLUMN * pixel);
    const image = new Float32Array(rows * columns).fill(NaN);
    cells.forEach((cell, index) => {
      // A sample lasts until the next, unless there is a gap.
      const next = cells[index + 1];
      const until = next && next.first - cell.last <= longestStep ? next.first : cell.last;
      const [from, to] = [column(cell.first), Math.max(column(until), column(cell.first) + 1)];
      for (let x = Math.max(from, 0); x < Math.min(to, columns); x++) {
        for (let lane = 0; lane < lanes; lane++) {
          const at = Math.floor(lane / perRow) * columns + x;
          if (cell.max[lane] > image[at] || Number.isNaN(image[at])) image[at] = cell.max[lane];
        }
      }
    });
    if (logarithmic)
      for (let at = 0; at < image.length; at++) image[at] = Math.log(Math.max(image[at], low));
    this.#mapper.setv(logarithmic ? { low: Math.log(low), high: Math.log(high) } : { low, high });
    const dh = rows * perRow * Math.ceil(channel.numbers / lanes) * this.step;
    this.#set({ image: [ndarray(image, { dtype: "float32", shape: [rows, columns] })], dh: [dh] });
    write(this.#ends[0], rounded(low, 3));
    write(this.#ends[1], withUnit(rounded(high, 3), channel.unit) + (logarithmic ? " (log)" : ""));
  }

  read({ view, traces, catalog, pixel }, time) {
    const [trace, channel] = [traces.get(this.names[0]), catalog.channels.get(this.names[0])];
    const until = time ?? view.end;
    const cell =
      channel &&
      trace
        ?.within(view.start, until + 1n, 1)
        .findLast((each) => trace.timeOf(each.first) <= until);
    const reach =
      cell && (time === null ? view.span : Math.max(trace.longestStep(channel, pixel), 5 * pixel));
    if (!cell || between(trace.timeOf(cell.last), until) > reach) return this.#show(NOTHING);
    const lane = cell.max.reduce(
      (best, value, at) => (value > cell.max[best] || Number.isNaN(cell.max[best]) ? at : best),
      0,
    );
    const where = rounded(
      this.start + this.step * lane * Math.ceil(channel.numbers / cell.max.length),
    );
    this.#show(
      `peak ${withUnit(rounded(cell.max[lane], 4), channel.unit)} at ${withUnit(where, this.unit)}`,
    );
  }

  /** The ends of the colour scale: from the noise floor to the highest value. */
  #judge(cells, moving) {
    const stride = Math.ceil(cells.length / CELLS_JUDGED);
    const some = cells.filter((_, index) => index % stride === 0).flatMap((cell) => [...cell.max]);
    const values = Float32Array.from(some.filter(Number.isFinite)).sort();
    let high = -Infinity;
    for (const cell of cells)
      for (const value of cell.max) if (value > high && value < Infinity) high = value;
    if (!values.length) return this.#scale ?? { low: 0, high: 1, logarithmic: false };
    const low = values[Math.floor(values.length / 20)];
    const logarithmic =
      low > 0 && values[0] >= 0 && high > LOG_FROM_RATIO * values[values.length >> 1];
    const scale = { low, high: high > low ? high : low + (Math.abs(low) || 1), logarithmic };
    // While the window moves, the colours stay put for as long as they suit.
    const [before, measure] = [this.#scale, logarithmic ? Math.log : Number];
    const near = (end) =>
      Math.abs(measure(scale[end]) - measure(before[end])) <
      (measure(scale.high) - measure(low)) / 10;
    if (!(moving && before?.logarithmic === logarithmic && near("low") && near("high")))
      this.#scale = scale;
    return this.#scale;
  }
}
