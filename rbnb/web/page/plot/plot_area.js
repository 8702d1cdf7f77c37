// The plot area: the view's panels, one above the other on one time axis, and the cursor's line.

import { byId, setChildren, setText } from "../base/dom.js";
import { theme } from "../base/theme.js";
import { between, dateTimeText, zoneText } from "../base/times.js";
import { Figure, RIGHT_MARGIN, gutter } from "./figure.js";
import { EventPanel } from "./panels/events.js";
import { LinePanel } from "./panels/lines.js";
import { PicturePanel } from "./panels/picture.js";
import { WaterfallPanel } from "./panels/waterfall.js";
import { ticksIn } from "./time_ticks.js";

const KINDS = {
  lines: LinePanel,
  waterfall: WaterfallPanel,
  events: EventPanel,
  picture: PicturePanel,
};
const UNKNOWN = { kind: "lines", numbers: 1, attributes: {} };
const PIXELS_PER_TICK = 85;
const PIXELS_PER_DIGIT = 7;
const READOUT_MS = 100; // the least time between updates of the legends, so that they can be read
const LEAST_MOVE_PIXELS = 0.25;

/** Builds a panel for each plot in the view, and redraws the panels when something changes. */
export class PlotArea {
  left = 0; // the left edge of the plots' frames, in the page
  inset = 0; // the same edge, within the plot area
  pixels = 1000; // the width of the frames
  #panels = new Map();
  #axis = null;
  #style = "";
  #gutter = gutter();
  #plotted = ""; // the plots that the gutter may have been widened for
  #showing = 0; // figures that Bokeh is still building
  #drawn = null; // what the plots were last drawn from
  #readout = { stale: false, at: 0, moves: 0 };

  constructor(loader, cursor, colours, actions) {
    const { view, catalog } = loader;
    Object.assign(this, { view, catalog, loader, cursor, colours, actions });
    new ResizeObserver(() => this.#measure()).observe(byId("stack"));
    for (const kind of ["pointerdown", "focusin"]) {
      byId("stack").addEventListener(kind, ({ target }) => {
        this.view.selected = this.panelOf(target)?.names[0] ?? this.view.selected;
      });
    }
  }

  /** The length of time in one pixel. */
  get pixel() {
    return this.view.span / this.pixels;
  }

  panelOf(element) {
    return [...this.#panels.values()].find((panel) => panel.element.contains(element));
  }

  /** Redraws only what has changed. Called at each animation frame. */
  update() {
    const { view, catalog, loader, cursor, pixel } = this;
    this.#alignFrames();
    this.#updatePanels();
    if (!this.#panels.size) return;
    const scene = { view, catalog, pixel, loader, traces: loader.traces };
    const versions = [...loader.traces.values()].reduce((sum, trace) => sum + trace.version, 0);
    const state = [view.span, view.zone, view.mode, loader.traces, versions, catalog.sources];
    state.push(catalog.fates);
    // While the connection is lost, redraw each second, so that the values' ages keep growing.
    const isLost = view.mode === "live" && loader.connection.lost;
    state.push(isLost && Math.floor(performance.now() / 1000));
    const leastMove = view.mode === "paused" ? 1 : LEAST_MOVE_PIXELS * pixel;
    const isSame = this.#drawn?.state.every((each, index) => each === state[index]);
    if (!isSame || Math.abs(between(this.#drawn.end, view.end)) >= leastMove) {
      [this.#drawn, this.#readout.stale] = [{ state, end: view.end }, true];
      this.#draw(scene);
    }
    const now = performance.now();
    const due =
      view.mode === "paused" || cursor.place !== null || now - this.#readout.at >= READOUT_MS;
    if ((this.#readout.stale && due) || this.#readout.moves !== cursor.moves) {
      this.#readout = { stale: false, at: now, moves: cursor.moves };
      this.#updateReadouts(scene, cursor.resolve(pixel));
    }
    byId("plots").ariaBusy = `${!catalog.settled || !loader.settled || this.#showing > 0}`;
  }

  /** Keeps all frames and the time axis aligned when long labels push one frame aside. */
  #alignFrames() {
    const { style } = document.documentElement;
    const widest = Math.max(...[...this.#panels.values()].map((panel) => panel.figure.gutter));
    const plotted = `${this.view.channels}`;
    if (plotted !== this.#plotted) style.removeProperty("--gutter");
    else if (widest > this.#gutter) style.setProperty("--gutter", `${Math.ceil(widest)}px`);
    else return;
    this.#plotted = plotted;
    this.#measure();
  }

  #updatePanels() {
    const { view, colours } = this;
    if (this.#style !== theme() + this.#gutter) this.#restyle();
    const groups = view.plots.flatMap((names) => this.#groupsOf(names));
    colours.assign(groups.flat());
    const appearance = ({ name, kind, dtype, shape, attributes }) => {
      return [name, kind, dtype, shape, attributes, colours.of(name)];
    };
    const keys = groups.map((channels) => JSON.stringify([this.#style, channels.map(appearance)]));
    if (`${keys}` !== `${[...this.#panels.keys()]}`) this.#rebuild(keys, groups);
    if (!view.channels.includes(view.selected)) view.selected = view.channels[0] ?? null;
    for (const { element, names } of this.#panels.values()) {
      element.classList.toggle("selected", names.includes(view.selected));
    }
  }

  /** Splits a plot's channels into panels. Only lines can share one, whatever the address says. */
  #groupsOf(names) {
    const { catalog } = this;
    const channels = names
      .filter((name) => catalog.covers(name))
      .map((name) => catalog.channels.get(name) ?? { ...UNKNOWN, name });
    return [...Map.groupBy(channels, (each) => each.kind === "lines" || each.name).values()];
  }

  #rebuild(keys, groups) {
    const old = this.#panels;
    const build = (channels) => new KINDS[channels[0].kind](channels, this.actions, this.colours);
    this.#panels = new Map(keys.map((key, index) => [key, old.get(key) ?? build(groups[index])]));
    byId("plots").hidden = !keys.length;
    const elements = [...this.#panels.values()].map((panel) => panel.element);
    setChildren(byId("stack"), elements);
    for (const [key, panel] of old) if (!this.#panels.has(key)) panel.figure.dispose();
    for (const [key, panel] of this.#panels) if (!old.has(key)) this.#show(panel.figure);
    this.#measure();
  }

  #restyle() {
    this.#style = theme() + this.#gutter;
    this.colours.restyle();
    this.#axis?.dispose();
    this.#axis = new Figure({ min_border_top: 0, min_border_bottom: 24 });
    this.#axis.addTimeAxis();
    byId("axis").replaceChildren(this.#axis.element);
    this.#show(this.#axis);
  }

  async #show(figure) {
    this.#showing++;
    await figure.show();
    this.#showing--;
    this.#drawn = null;
  }

  #measure() {
    const { left, width } = byId("axis").getBoundingClientRect();
    [this.#gutter, this.#drawn] = [gutter(), null];
    if (!width) return;
    this.left = left + this.#gutter;
    this.inset = this.left - byId("plots").getBoundingClientRect().left;
    this.pixels = Math.max(width - this.#gutter - RIGHT_MARGIN, 1);
  }

  #draw(scene) {
    const { view, pixels } = this;
    const { ticks, context } = ticksIn(view, Math.max(pixels / PIXELS_PER_TICK, 2));
    const fits = ({ place, label }) =>
      (1 - place) * pixels + RIGHT_MARGIN > (PIXELS_PER_DIGIT * label.length) / 2;
    setText(byId("context"), context);
    this.#axis.ticks = ticks.filter(fits);
    this.#axis.repaint();
    for (const [name, trace] of scene.traces)
      trace.markGaps(this.catalog.channels.get(name) ?? {}, scene.pixel);
    for (const panel of this.#panels.values()) {
      panel.figure.ticks = ticks;
      panel.draw(scene);
      panel.figure.repaint();
      panel.updateNote(scene);
    }
  }

  #updateReadouts(scene, at) {
    for (const panel of this.#panels.values()) panel.updateReadout(scene, at);
    byId("cursor").hidden = !at;
    if (!at) return;
    const [{ time, name }, { zone }] = [at, this.view];
    const precision = name
      ? [1, 1e3, 1e6, 1e9].findLast((step) => time % BigInt(step) === 0n)
      : scene.pixel;
    const place = this.view.placeOf(time);
    byId("cursor").style.transform = `translateX(${this.inset + place * this.pixels}px)`;
    byId("moment").style.transform = `translateX(${-100 * place}%)`;
    setText(byId("moment"), `${dateTimeText(time, zone, precision)} ${zoneText(time, zone)}`);
  }
}
