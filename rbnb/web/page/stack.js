// The panels of the view, one above the other on one time axis, and the cursor across them.

import { arrange, byId, write } from "./dom.js";
import { Figure, RIGHT_MARGIN, gutter, traceColours } from "./figure.js";
import { Events } from "./panels/events.js";
import { Lines } from "./panels/lines.js";
import { Picture } from "./panels/picture.js";
import { Waterfall } from "./panels/waterfall.js";
import { between, clockText, dateText, ticksIn, zoneText } from "./times.js";

const KINDS = { lines: Lines, waterfall: Waterfall, events: Events, picture: Picture };
const UNKNOWN = { kind: "lines", numbers: 1, attributes: {} };
const PIXELS_PER_TICK = 85;
const READOUT_MS = 100; // quicker numbers cannot be read
const LEAST_MOVE_PIXELS = 0.25;

export class Stack {
  left = 0; // of the frames, in the page
  pixels = 1000;
  colours = new Map(); // of each channel's first lane
  #panels = new Map();
  #axis = null;
  #style = "";
  #gutter = gutter();
  #palette = [];
  #showing = 0; // figures that Bokeh is still building
  #drawn = {};
  #unread = false; // the readout is older than the plots
  #readAt = 0;
  #cursor = null;

  constructor(view, catalog, feed, actions) {
    Object.assign(this, { view, catalog, feed });
    this.actions = { ...actions, colourOf: (name, lane) => this.#colourOf(name, lane) };
    new ResizeObserver(() => this.#measure()).observe(byId("stack"));
    byId("stack").addEventListener("pointerdown", (event) => this.#select(event.target));
    byId("stack").addEventListener("focusin", (event) => this.#select(event.target));
  }

  /** The trace that the cursor steps and snaps by. */
  get leading() {
    return this.feed.traces.get(this.hovered ?? this.view.selected);
  }

  nameAt(element) {
    return [...this.#panels.values()].find((panel) => panel.element.contains(element))?.names[0];
  }

  /** Once for each frame of the screen. It does only what has changed. */
  update() {
    const { view, catalog, feed } = this;
    const rearranged = this.#arrange();
    if (!this.#panels.size) return;
    const pixel = view.span / this.pixels;
    const scene = {
      view,
      catalog,
      pixel,
      traces: feed.traces,
      refusals: feed.refusals,
      settled: feed.loaded !== null,
    };
    const before = this.#drawn;
    const now = {
      window: `${view.span} ${view.zone} ${view.mode} ${this.pixels}`,
      traces: feed.traces,
      versions: [...feed.traces.values()].reduce((sum, trace) => sum + trace.version, 0),
      sources: catalog.sources,
      end: view.end,
    };
    const moved =
      Math.abs(between(before.end ?? 0n, view.end)) >=
      (view.mode === "paused" ? 1 : LEAST_MOVE_PIXELS * pixel);
    const changed =
      rearranged ||
      moved ||
      ["window", "traces", "versions", "sources"].some((key) => now[key] !== before[key]);
    if (changed) {
      this.#drawn = now;
      this.#draw(scene);
    }
    this.#unread ||= changed;
    const due =
      view.mode === "paused" ||
      view.cursor !== null ||
      performance.now() - this.#readAt >= READOUT_MS;
    if ((this.#unread && due) || this.#cursor !== view.cursor) {
      [this.#unread, this.#cursor, this.#readAt] = [false, view.cursor, performance.now()];
      this.#read(scene);
    }
    byId("plots").ariaBusy = `${!feed.settled || this.#showing > 0}`;
  }

  #arrange() {
    const { view, catalog } = this;
    const style = document.documentElement.dataset.theme + this.#gutter;
    const restyled = style !== this.#style;
    if (restyled) this.#restyle(style);
    const groups = view.plots.flatMap((names) => {
      const channels = names
        .filter((name) => catalog.covers(name))
        .map((name) => catalog.channels.get(name) ?? { ...UNKNOWN, name });
      const lines = channels.filter((channel) => channel.kind === "lines");
      return [
        ...(lines.length ? [lines] : []),
        ...channels.filter((channel) => channel.kind !== "lines").map((each) => [each]),
      ];
    });
    this.#assignColours(groups.flat());
    const keys = groups.map((channels) =>
      JSON.stringify([
        style,
        channels.map((each) => [
          each.name,
          each.kind,
          each.shape,
          each.attributes,
          this.colours.get(each.name),
        ]),
      ]),
    );
    if (!view.channels.includes(view.selected)) view.selected = view.channels.at(-1) ?? null;
    for (const panel of this.#panels.values())
      panel.element.classList.toggle("selected", panel.names.includes(view.selected));
    if (`${keys}` === `${[...this.#panels.keys()]}`) return restyled;

    const old = this.#panels;
    this.#panels = new Map(
      keys.map((key, index) => [
        key,
        old.get(key) ?? new KINDS[groups[index][0].kind](groups[index], this.actions),
      ]),
    );
    byId("plots").hidden = !keys.length;
    arrange(
      byId("stack"),
      [...this.#panels.values()].map((panel) => panel.element),
    );
    for (const [key, panel] of old) if (!this.#panels.has(key)) panel.figure.dispose();
    for (const [key, panel] of this.#panels) if (!old.has(key)) this.#show(panel.figure);
    this.#measure();
    return true;
  }

  #restyle(style) {
    [this.#style, this.#palette] = [style, traceColours()];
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
    this.#drawn = {};
  }

  /** A channel keeps its colour while it is shown, and a new one takes the least used. */
  #assignColours(channels) {
    const size = this.#palette.length;
    const uses = Array(size).fill(0);
    const kept = new Map(
      channels
        .filter(({ name }) => this.colours.has(name))
        .map(({ name }) => [name, this.colours.get(name)]),
    );
    const use = ({ name, kind, numbers }) => {
      for (let lane = 0; lane < (kind === "lines" ? numbers : 1); lane++)
        uses[(kept.get(name) + lane) % size]++;
    };
    channels.filter(({ name }) => kept.has(name)).forEach(use);
    for (const channel of channels.filter(({ name }) => !kept.has(name))) {
      kept.set(channel.name, uses.indexOf(Math.min(...uses)));
      use(channel);
    }
    this.colours = kept;
  }

  #colourOf(name, lane) {
    return this.colours.has(name)
      ? this.#palette[(this.colours.get(name) + lane) % this.#palette.length]
      : null;
  }

  #select(element) {
    this.view.selected = this.nameAt(element) ?? this.view.selected;
  }

  #measure() {
    const { left, width } = byId("axis").getBoundingClientRect();
    [this.#gutter, this.#drawn] = [gutter(), {}];
    if (!width) return;
    [this.left, this.pixels] = [
      left + this.#gutter,
      Math.max(width - this.#gutter - RIGHT_MARGIN, 1),
    ];
    this.inset = this.left - byId("plots").getBoundingClientRect().left;
  }

  #draw(scene) {
    const { view } = this;
    const { ticks, context } = ticksIn(
      view.start,
      view.span,
      view.zone,
      Math.max(this.pixels / PIXELS_PER_TICK, 2),
    );
    const placed = ticks.map(({ time, label }) => ({ place: view.placeOf(time), label }));
    write(byId("context"), context);
    // A label at the very edge would not fit.
    this.#axis.ticks = placed.filter(
      ({ place, label }) => (1 - place) * this.pixels + RIGHT_MARGIN > 3.4 * label.length,
    );
    this.#axis.repaint();
    for (const panel of this.#panels.values()) {
      panel.figure.ticks = placed;
      panel.draw(scene);
      panel.figure.repaint();
      panel.explain(scene);
    }
  }

  #read(scene) {
    const { view } = this;
    let [time, precision] = [view.cursor === null ? null : view.timeAt(view.cursor), scene.pixel];
    const { cell, distance } = (time !== null && this.leading?.nearest(time)) || {};
    if (
      cell &&
      cell.first === cell.last &&
      distance < view.span / 4 &&
      Math.abs(view.placeOf(this.leading.timeOf(cell.first)) - 0.5) <= 0.5
    ) {
      time = this.leading.timeOf(cell.first);
      precision = [1, 1e3, 1e6, 1e9].findLast((step) => time % BigInt(step) === 0n);
    }
    for (const panel of this.#panels.values()) panel.read(scene, time);
    byId("cursor").hidden = time === null;
    if (time === null) return;
    const place = view.placeOf(time);
    byId("cursor").style.transform = `translateX(${this.inset + place * this.pixels}px)`;
    byId("moment").style.transform = `translateX(${-100 * place}%)`;
    write(
      byId("moment"),
      `${dateText(time, view.zone)} ${clockText(time, view.zone, precision)} ${zoneText(time, view.zone)}`,
    );
  }
}
