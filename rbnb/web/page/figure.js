// A BokehJS plot whose x runs from 0 to 1 across the window. No user's text goes into Bokeh, which
// would read some of it as markup.

import { make, styled } from "./dom.js";
import { rounded } from "./numbers.js";
import { Grid } from "./renderers.js";

export const RIGHT_MARGIN = 14;

Bokeh.set_log_level("warn");

// Each paint rewrites some of Bokeh's style sheets as they were, and the browser would restyle.
const sheets = Bokeh.require("core/dom").InlineStyleSheet.prototype;
const rewrite = sheets._update;
sheets._update = function (css) {
  if (css !== this.css) rewrite.call(this, css);
};

export const gutter = () => parseFloat(styled("--gutter"));

function formatterOf(label) {
  const formatter = new Bokeh.BasicTickFormatter();
  formatter.doFormat = (ticks) => ticks.map(label);
  return formatter;
}

function axisStyle() {
  return {
    level: "overlay", // which has a canvas of its own, so they are painted only when they change
    axis_line_color: null,
    major_tick_line_color: null,
    minor_tick_line_color: null,
    major_tick_out: 0,
    major_label_text_color: styled("--soft"),
    major_label_text_font: "system-ui, sans-serif",
    major_label_text_font_size: "11px",
  };
}

export class Figure {
  element = make("div", { className: "figure" });
  ticks = []; // of time, each with its place and label
  #view;
  #grid;
  #valueTicker;
  #changed = false; // a glyph or the range, which Bokeh takes in only after this frame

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

  /** Of its frame, in pixels. */
  get height() {
    return this.#view?.frame.bbox.height || 100;
  }

  /** The room to the left of its frame. Bokeh widens that for long labels. */
  get gutter() {
    return this.#view?.frame.bbox.left ?? 0;
  }

  /** How high in its frame a place in the page is, from 0 to 1. */
  heightOf(clientY) {
    const bottom = this.element.getBoundingClientRect().top + (this.#view?.frame.bbox.bottom ?? 0);
    return (bottom - clientY) / this.height;
  }

  addValueAxis({ whole = false } = {}) {
    const ticker = (this.#valueTicker = new Bokeh.BasicTicker({
      desired_num_ticks: 4,
      min_interval: whole ? 1 : 0,
      num_minor_ticks: 0,
    }));
    const formatter = formatterOf((value) => rounded(value));
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker, formatter, ...axisStyle() }), "left");
  }

  /** A value axis with just these ticks: a map from each one's value to its label. */
  addFixedAxis(labels) {
    const ticker = new Bokeh.FixedTicker({ ticks: [...labels.keys()] });
    const formatter = formatterOf((value) => labels.get(value) ?? "");
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker, formatter, ...axisStyle() }), "left");
  }

  addTimeAxis() {
    const ticker = new Bokeh.FixedTicker();
    ticker.get_ticks = () => ({ major: this.ticks.map((tick) => tick.place), minor: [] }); // a property would cost a layout
    const formatter = formatterOf(
      (place) => this.ticks.find((tick) => tick.place === place)?.label ?? "",
    );
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker, formatter, ...axisStyle() }), "below");
  }

  addGrid() {
    const range = this.plot.y_range;
    this.#grid = new Grid(styled("--grid"));
    this.#grid.values = () =>
      this.#valueTicker?.get_ticks(range.start, range.end, range, NaN).major ?? [];
    this.plot.add_renderers(this.#grid);
  }

  /** Returns a function that sets the glyph's columns. */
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
    const holder = make("div", { inert: true }); // or a tap would give Bokeh the focus, and an outline
    this.element.append(holder);
    this.#view = await Bokeh.Plotting.show(this.plot, holder);
  }

  repaint() {
    if (this.#grid) this.#grid.places = this.ticks.map((tick) => tick.place);
    const painters = this.plot.renderers.slice(0, 1); // with none, all are painted
    // Bokeh ignores columns that equal the former ones, so a paint must be asked for.
    if (this.#changed) this.#view?.request_paint(...painters);
    else if (this.#view) {
      // A request waits for a later frame, and measures every label first.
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
