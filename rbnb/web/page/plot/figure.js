// Wraps one BokehJS plot, whose x axis runs from 0 to 1 across the window.
//
// No user's text is passed to Bokeh, which would read some of it as markup.

import { createElement, cssVariable } from "../base/dom.js";
import { rounded } from "../base/numbers.js";
import { Grid } from "./renderers.js";

export const RIGHT_MARGIN = 14;

Bokeh.set_log_level("warn");

// At each paint, Bokeh rewrites some style sheets with the same text, which makes the browser
// restyle the page. Skip those writes.
const sheets = Bokeh.require("core/dom").InlineStyleSheet.prototype;
const rewrite = sheets._update;
sheets._update = function (css) {
  if (css !== this.css) rewrite.call(this, css);
};

export const gutter = () => parseFloat(cssVariable("--gutter"));

/** A plot with no title or tools, to which a panel adds axes, a grid and glyphs. */
export class Figure {
  element = createElement("div", { className: "figure" });
  ticks = []; // the time axis's ticks, each with its place and label
  #view;
  #grid;
  #valueTicker;
  #changed = false; // a glyph or the range has changed, which Bokeh sees only after this frame

  constructor(borders = {}) {
    this.plot = new Bokeh.Plot({
      x_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      y_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      sizing_mode: "stretch_both",
      title: null,
      toolbar_location: null,
      context_menu: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      lod_threshold: null,
      min_border_left: gutter(),
      min_border_right: RIGHT_MARGIN,
      min_border_top: 4,
      min_border_bottom: 8,
      ...borders,
    });
  }

  /** The height of the plot's frame, in pixels. */
  get height() {
    return this.#view?.frame.bbox.height || 100;
  }

  /** The room to the left of the frame, in pixels. Bokeh widens it for long labels. */
  get gutter() {
    return this.#view?.frame.bbox.left ?? 0;
  }

  /** Converts a pointer's y to a height in the frame, from 0 at the bottom to 1 at the top. */
  heightOf(clientY) {
    const bottom = this.element.getBoundingClientRect().top + (this.#view?.frame.bbox.bottom ?? 0);
    return (bottom - clientY) / this.height;
  }

  addValueAxis({ whole = false } = {}) {
    const options = { desired_num_ticks: 4, min_interval: whole ? 1 : 0, num_minor_ticks: 0 };
    this.#valueTicker = new Bokeh.BasicTicker(options);
    this.#addAxis("left", this.#valueTicker, (value) => rounded(value));
  }

  /** Adds a value axis with fixed ticks. `labels` maps each tick's value to its label. */
  addFixedAxis(labels) {
    const ticker = new Bokeh.FixedTicker({ ticks: [...labels.keys()] });
    this.#addAxis("left", ticker, (value) => labels.get(value) ?? "");
  }

  addTimeAxis() {
    const ticker = new Bokeh.FixedTicker();
    // Override the method, since setting the `ticks` property would cost a layout.
    ticker.get_ticks = () => ({ major: this.ticks.map((tick) => tick.place), minor: [] });
    const labelOf = (place) => this.ticks.find((tick) => tick.place === place)?.label ?? "";
    this.#addAxis("below", ticker, labelOf);
  }

  #addAxis(side, ticker, labelOf) {
    const formatter = new Bokeh.BasicTickFormatter();
    formatter.doFormat = (ticks) => ticks.map(labelOf);
    const style = {
      level: "overlay", // this has its own canvas, so axes are painted only when they change
      axis_line_color: null,
      major_tick_line_color: null,
      minor_tick_line_color: null,
      major_tick_out: 0,
      major_label_text_color: cssVariable("--soft"),
      major_label_text_font: "system-ui, sans-serif",
      major_label_text_font_size: "11px",
    };
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker, formatter, ...style }), side);
  }

  addGrid() {
    const range = this.plot.y_range;
    this.#grid = new Grid(cssVariable("--grid"));
    this.#grid.values = () =>
      this.#valueTicker?.get_ticks(range.start, range.end, range, NaN).major ?? [];
    this.plot.add_renderers(this.#grid);
  }

  /** Adds a Bokeh glyph, and returns a function that sets its data columns. */
  addGlyph(glyph, columns) {
    const source = new Bokeh.ColumnDataSource({
      data: Object.fromEntries(columns.map((name) => [name, []])),
    });
    const renderer = this.plot.add_glyph(glyph, source);
    return (data) => {
      renderer.visible = data[columns[0]].length > 0;
      if (renderer.visible) source.data = data;
      this.#changed ||= renderer.visible;
    };
  }

  setValueRange(start, end) {
    const range = this.plot.y_range;
    this.#changed ||= start !== range.start || end !== range.end;
    range.setv({ start, end });
  }

  async show() {
    // Inert, or a tap would give Bokeh the focus, and an outline.
    const holder = createElement("div", { inert: true });
    this.element.append(holder);
    this.#view = await Bokeh.Plotting.show(this.plot, holder);
  }

  repaint() {
    if (this.#grid) this.#grid.places = this.ticks.map((tick) => tick.place);
    const painters = this.plot.renderers.slice(0, 1); // with none, all are painted
    // Bokeh ignores columns that equal the former ones, so a paint must be asked for.
    if (this.#changed) this.#view?.request_paint(...painters);
    else if (this.#view) {
      // Paint directly, since a request waits for a later frame, and measures every label first.
      this.#view.invalidate_painters(...painters);
      this.#view.paint();
    }
    this.#changed = false;
  }

  dispose() {
    const { document } = this.plot;
    document.clear();
    Bokeh.documents.splice(Bokeh.documents.indexOf(document), 1);
  }
}
