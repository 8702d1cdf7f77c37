// A BokehJS plot whose x runs from 0 to 1 across the window. No user's text goes into Bokeh, which
// would read some of it as markup.

import { make, styled } from "./dom.js";
import { rounded } from "./numbers.js";

export const RIGHT_MARGIN = 14;

Bokeh.set_log_level("warn");

export const gutter = () => parseFloat(styled("--gutter"));
export const traceColours = () => styled("--traces").split(" ");

/** Takes its ticks from a function at each paint, where a change of a property would cost a layout. */
function tickerOf(places) {
  const ticker = new Bokeh.FixedTicker();
  ticker.get_ticks = () => ({ major: places(), minor: [] });
  return ticker;
}

function formatterOf(label) {
  const formatter = new Bokeh.BasicTickFormatter();
  formatter.doFormat = (ticks) => ticks.map(label);
  return formatter;
}

function axisStyle() {
  return {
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

  constructor(borders = {}) {
    this.plot = new Bokeh.Plot({
      x_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      y_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      sizing_mode: "stretch_both",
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
    this.timeTicker = tickerOf(() => this.ticks.map((tick) => tick.place));
  }

  addValueAxis() {
    const ticker = new Bokeh.BasicTicker({ desired_num_ticks: 4, num_minor_ticks: 0 });
    const formatter = formatterOf((value) => rounded(value));
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker, formatter, ...axisStyle() }), "left");
    return ticker;
  }

  addTimeAxis() {
    const formatter = formatterOf((place) => this.ticks.find((tick) => tick.place === place)?.label ?? "");
    this.plot.add_layout(new Bokeh.LinearAxis({ ticker: this.timeTicker, formatter, ...axisStyle() }), "below");
  }

  addGrid(dimension, ticker) {
    this.plot.add_layout(new Bokeh.Grid({ dimension, ticker, grid_line_color: styled("--grid") }));
  }

  /** Returns a function that sets the glyph's columns. */
  addGlyph(glyph, columns) {
    const source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(columns.map((name) => [name, []])) });
    this.plot.add_glyph(glyph, source);
    return (data) => {
      if (data[columns[0]].length || source.get_length()) source.data = data;
    };
  }

  setValueRange(start, end) {
    this.plot.y_range.setv({ start, end });
  }

  async show() {
    const holder = make("div");
    this.element.append(holder);
    this.#view = await Bokeh.Plotting.show(this.plot, holder);
  }

  repaint() {
    this.#view?.request_repaint();
  }

  dispose() {
    const { document } = this.plot;
    document.clear();
    Bokeh.documents.splice(Bokeh.documents.indexOf(document), 1);
  }
}
