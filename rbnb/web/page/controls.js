// The bar, the slider below the plots, and the keys that do the same.

import { byId, make, write } from "./dom.js";
import {
  MILLISECOND,
  SECOND,
  between,
  earliest,
  later,
  latest,
  lengthText,
  parseTime,
} from "./times.js";

const SPEEDS = [0.001, 0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 60, 600, 3600];
const SPANS = [1, 10, 100]
  .map((each) => each * MILLISECOND)
  .concat([1, 10, 30, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400].map((each) => each * SECOND));
const NEED_A_PLOT = [
  "live",
  "play",
  "speed",
  "out",
  "span",
  "in",
  "all",
  "goto",
  "download",
  "format",
];

export class Controls {
  #shown = "";

  constructor(view, catalog, stack, actions) {
    Object.assign(this, { view, catalog, stack, actions });
    const commands = {
      live: () => (view.mode = "live"),
      play: () => (view.mode = view.mode === "paused" ? "playing" : "paused"),
      in: () => view.zoom(1 / 2, view.cursor ?? 0.5),
      out: () => view.zoom(2, view.cursor ?? 0.5),
      all: () => actions.showAll(view.channels),
      zone: () => (view.zone = view.zone === "utc" ? "local" : "utc"),
      download: () => actions.download(byId("format").value),
      menu: () => actions.showSide(byId("side").hidden),
      theme: actions.switchTheme,
      help: () => byId("keys").showModal(),
      "keys-close": () => byId("keys").close(),
    };
    for (const [id, command] of Object.entries(commands)) byId(id).onclick = command;
    byId("speed").onchange = (event) => (view.speed = Number(event.target.value));
    byId("span").onchange = (event) => view.zoom(event.target.value / view.span);
    byId("goto").addEventListener(
      "keydown",
      (event) => event.key === "Enter" && this.#goTo(event.target),
    );
    byId("scrub").oninput = (event) => this.#scrub(event.target.value / event.target.max);

    const keys = {
      ...{
        " ": "play",
        l: "live",
        "+": "in",
        "=": "in",
        "-": "out",
        a: "all",
        u: "zone",
        d: "download",
        "?": "help",
      },
      ArrowLeft: () => view.pan(-0.1),
      ArrowRight: () => view.pan(0.1),
      ",": () => this.#stepCursor(-1),
      ".": () => this.#stepCursor(1),
      Escape: () => (view.cursor = null),
      g: () => byId("goto").focus(),
      "/": () => {
        actions.showSide(true);
        byId("search").focus();
      },
    };
    addEventListener("keydown", (event) =>
      this.#press(event, keys[event.key] ?? keys[event.key.toLowerCase()]),
    );
    // After a click, Space is for play and pause, and must not press the same control again.
    addEventListener(
      "click",
      (event) => event.detail && event.target.closest("button, summary")?.blur(),
    );
  }

  /** Once for each frame of the screen. */
  update() {
    const { view } = this;
    const plotted = view.plots.length > 0;
    const state = `${view.mode} ${view.span} ${view.speed} ${view.zone} ${plotted}`;
    if (state !== this.#shown) {
      this.#shown = state;
      document.documentElement.dataset.mode = view.mode;
      byId("live").ariaPressed = `${view.mode === "live"}`;
      byId("play").ariaLabel = view.mode === "paused" ? "Play" : "Pause";
      write(byId("zone"), view.zone === "utc" ? "UTC" : "Local");
      offer(byId("speed"), SPEEDS, view.speed, (speed) => `${speed}×`);
      offer(byId("span"), SPANS, view.span, lengthText);
      for (const id of NEED_A_PLOT) byId(id).disabled = !plotted;
    }
    const extent = this.catalog.extent(view.channels);
    if (extent) this.#place(extent);
  }

  #place({ oldest, newest }) {
    const { view } = this;
    const room = between(oldest, newest) - view.span;
    const place = view.mode === "live" || room <= 0 ? 1 : between(oldest, view.start) / room;
    const value = `${Math.round(Math.min(Math.max(place, 0), 1) * byId("scrub").max)}`;
    if (byId("scrub").value !== value) byId("scrub").value = value;
    const age = between(newest, this.actions.link.now);
    const live =
      age > Math.max(5 * SECOND, view.span / 2) ? `no data for ${lengthText(age, 2)}` : "live";
    const words = { live, paused: "paused", playing: `playing at ${view.speed}×` };
    write(byId("state"), this.actions.link.lost ? "no link" : words[view.mode]);
  }

  #scrub(place) {
    const extent = this.catalog.extent(this.view.channels);
    if (extent)
      this.view.show(
        later(extent.oldest, place * (between(extent.oldest, extent.newest) + 1 - this.view.span)),
      );
  }

  #goTo(input) {
    const time = parseTime(input.value, this.view.zone, this.view.end);
    if (time === null)
      return this.actions.complain(
        `“${input.value}” is not a time such as 14:30 or 2025-03-01 14:30:05.25.`,
      );
    this.actions.showTime(time);
    input.blur();
  }

  /** By a sample, or by a hundredth of the window if they are closer. It pans at the edge. */
  #stepCursor(direction) {
    const { view } = this;
    view.mode = "paused";
    if (view.cursor === null) return (view.cursor = 0.5);
    const trace = this.stack.leading;
    const { cell } = trace?.nearest(view.timeAt(view.cursor)) ?? {};
    const next = cell && trace.cells[trace.cells.indexOf(cell) + direction];
    const time =
      next && next.first === next.last
        ? trace.timeOf(next.first)
        : view.timeAt(view.cursor + direction / 100);
    view.show(latest(earliest(view.start, time), later(time, 1 - view.span)));
    view.cursor = view.placeOf(time);
  }

  #press(event, action) {
    const { target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
    if (event.key === "Escape") target.blur();
    const typing = target.matches("input:not([type=range]), select");
    const own =
      (event.key === " " && target.matches("button, summary")) ||
      (event.key.startsWith("Arrow") && target.matches("input"));
    if (!action || typing || own) return;
    event.preventDefault();
    if (typeof action === "string") byId(action).click();
    else action();
  }
}

function offer(select, values, chosen, label) {
  const all = [...new Set([...values, chosen])].sort((a, b) => a - b);
  select.replaceChildren(
    ...all.map((value) => make("option", { value, selected: value === chosen }, label(value))),
  );
}
