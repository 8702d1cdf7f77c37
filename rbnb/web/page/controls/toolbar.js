// The toolbar, the slider below the plots, and their keyboard shortcuts.

import { byId, setText, showNotice } from "../base/dom.js";
import { clamp } from "../base/numbers.js";
import { showSidebar, switchTheme } from "../base/theme.js";
import { MILLISECOND, SECOND, between, later, lengthText, parseTimeNear } from "../base/times.js";
import { download } from "./download.js";

const SPEEDS = [0.001, 0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 60, 600, 3600];
const SPANS = [1, 10, 100]
  .map((each) => each * MILLISECOND)
  .concat([1, 10, 30, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400].map((each) => each * SECOND));

// The keys that a focused control needs for itself.
const KEYS_OF = [
  ["input:not([type=range])", /./],
  ["input, select", /^Arrow/],
  ["button, summary, select", /^ $/],
];

/** Turns clicks and keys into changes of the view, and keeps the controls in step with it. */
export class Toolbar {
  #shown = "";

  constructor(plotArea, actions) {
    const { connection, view, catalog, cursor } = actions;
    Object.assign(this, { view, catalog, actions });
    const commands = {
      live: () => (view.mode = "live"),
      play: () => actions.playOrPause(),
      in: () => view.zoom(1 / 2, cursor.place ?? 0.5),
      out: () => view.zoom(2, cursor.place ?? 0.5),
      all: () => actions.showAll(view.channels),
      zone: () => (view.zone = view.zone === "utc" ? "local" : "utc"),
      download: () => download(connection, view, catalog, byId("format").value),
      menu: () => showSidebar(byId("side").hidden),
      "jobs-open": () => (view.jobs = "all"),
      theme: switchTheme,
      help: () => byId("keys").showModal(),
      "keys-close": () => byId("keys").close(),
    };
    for (const [id, command] of Object.entries(commands)) byId(id).onclick = command;
    byId("speed").onchange = (event) => (view.speed = Number(event.target.value));
    byId("span").onchange = (event) => view.zoom(event.target.value / view.span);
    byId("goto").onkeydown = ({ key, target }) => {
      if (key === "Enter") this.#goTo(target);
    };
    byId("scrub").oninput = (event) => this.#scrub(event.target.value / event.target.max);

    // For each key, the id of the button that it presses, or a function.
    const keys = {
      " ": "play",
      l: "live",
      "+": "in",
      "=": "in",
      "-": "out",
      a: "all",
      u: "zone",
      d: "download",
      j: "jobs-open",
      "?": "help",
      ArrowLeft: () => view.pan(-0.1),
      ArrowRight: () => view.pan(0.1),
      ",": () => cursor.step(-1, plotArea.pixel),
      ".": () => cursor.step(1, plotArea.pixel),
      Escape: () => cursor.point(null),
      g: () => byId("goto").focus(),
      "/": () => {
        showSidebar(true);
        byId("search").focus();
      },
    };
    addEventListener("keydown", (event) => this.#press(event, keys));
    // After the mouse has used a control, the keys are for the plots again.
    let byMouse = false;
    addEventListener("pointerdown", () => (byMouse = true));
    addEventListener("keydown", () => (byMouse = false));
    addEventListener("click", ({ target }) => byMouse && target.closest("button, summary")?.blur());
    addEventListener("change", ({ target }) => byMouse && target.closest("select")?.blur());
  }

  /** Makes the controls show the view's state. Called at each animation frame. */
  update() {
    const { view } = this;
    const plotted = view.plots.length > 0;
    const state = `${view.mode} ${view.span} ${view.speed} ${view.zone} ${plotted}`;
    if (state !== this.#shown) {
      this.#shown = state;
      document.documentElement.dataset.mode = view.mode;
      byId("live").ariaPressed = `${view.mode === "live"}`;
      byId("play").ariaLabel = view.mode === "paused" ? "Play" : "Pause";
      setText(byId("zone"), view.zone === "utc" ? "UTC" : "Local");
      fillOptions(byId("speed"), SPEEDS, view.speed, (speed) => `${speed}×`);
      fillOptions(byId("span"), SPANS, view.span, lengthText);
      for (const each of document.querySelectorAll("[data-needs-plot]")) each.disabled = !plotted;
    }
    const extent = this.catalog.extent(view.channels);
    if (extent) this.#moveSlider(extent);
    setText(byId("state"), this.#stateText(extent));
  }

  #moveSlider({ oldest, newest }) {
    const { view } = this;
    const room = between(oldest, newest) - view.span;
    const place = view.mode === "live" || room <= 0 ? 1 : between(oldest, view.start) / room;
    const value = `${Math.round(clamp(place, 0, 1) * byId("scrub").max)}`;
    if (byId("scrub").value !== value) byId("scrub").value = value;
  }

  #stateText(extent) {
    const { view, actions } = this;
    if (actions.connection.lost) return "no link";
    if (view.mode !== "live")
      return view.mode === "paused" ? "paused" : `playing at ${view.speed}×`;
    if (!extent) return "no data";
    const age = between(extent.newest, actions.connection.now);
    return age > Math.max(5 * SECOND, view.span / 2) ? `no data for ${lengthText(age, 2)}` : "live";
  }

  #scrub(place) {
    const extent = this.catalog.extent(this.view.channels);
    if (!extent) return;
    const room = between(extent.oldest, extent.newest) + 1 - this.view.span;
    this.view.show(later(extent.oldest, place * room));
  }

  #goTo(input) {
    const time = parseTimeNear(input.value, this.view, this.actions.connection.now);
    if (time === null)
      return showNotice(`“${input.value}” is not a time such as 14:30 or 2025-03-01 14:30:05.25.`);
    this.actions.showTime(time);
    input.blur();
  }

  #press(event, keys) {
    const { target, key } = event;
    const action = keys[key] ?? keys[key.toLowerCase()];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector("dialog[open]")) return; // even if the dialog lacks the focus
    if (key === "Escape") target.blur();
    const own = KEYS_OF.some(([selector, needed]) => target.matches(selector) && needed.test(key));
    if (!action || own) return;
    event.preventDefault();
    if (typeof action === "string") byId(action).click();
    else action();
  }
}

function fillOptions(select, values, chosen, label) {
  const all = [...new Set([...values, chosen])].sort((a, b) => a - b);
  const option = (value) => new Option(label(value), value, false, value === chosen);
  select.replaceChildren(...all.map(option));
}
