// What the user can ask for from several places.

import { byId, make, write } from "./dom.js";
import { Refusal } from "./link.js";
import { SECOND, between, iso, later } from "./times.js";
import { MAX_CHANNELS } from "./view.js";

const NOTICE_MS = 8000;
const LEAST_SAMPLES_SHOWN = 20;

export const narrow = matchMedia("(max-width: 720px)");
const dark = matchMedia("(prefers-color-scheme: dark)");

export function makeActions(link, view, catalog, isRecent) {
  let fading;

  function complain(text) {
    write(byId("notice"), text);
    byId("notice").hidden = false;
    clearTimeout(fading);
    fading = setTimeout(() => (byId("notice").hidden = true), NOTICE_MS);
  }

  function showAll(names) {
    const extent = catalog.extent(names);
    if (!extent) return;
    const length = between(extent.oldest, extent.newest);
    view.showAround(later(extent.oldest, length / 2), 1.02 * length || 10 * SECOND);
  }

  function showTime(time) {
    view.showAround(time);
    view.cursor = view.placeOf(time);
  }

  /** The first channel sets the window: live if it is, and else all that the ring has of it. */
  function frame(name) {
    const { oldest, newest, samples } = catalog.channels.get(name);
    if (samples && !isRecent(newest)) return showAll([name]);
    const step = samples > 1 ? between(oldest ?? newest, newest) / (samples - 1) : 0;
    view.mode = "live";
    view.span =
      [30, 300, 3600]
        .map((each) => each * SECOND)
        .find((span) => span >= LEAST_SAMPLES_SHOWN * step) ?? 86400 * SECOND;
  }

  function add(name, beside) {
    if (view.channels.length >= MAX_CHANNELS)
      return complain(`A view can have ${MAX_CHANNELS} channels.`);
    if (!view.plots.length) frame(name);
    view.add(name, beside);
    view.selected = name;
    if (narrow.matches) showSide(false);
  }

  function showSide(shown) {
    byId("side").hidden = !shown;
    byId("menu").ariaExpanded = `${shown}`;
  }

  function applyTheme() {
    document.documentElement.dataset.theme =
      localStorage.getItem("theme") ?? (dark.matches ? "dark" : "light");
  }

  function switchTheme() {
    const wanted = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    if (dark.matches === (wanted === "dark")) localStorage.removeItem("theme");
    else localStorage.setItem("theme", wanted);
    applyTheme();
  }

  async function download(format) {
    const channel = view.channels.filter((name) => catalog.channels.has(name));
    const query = { channel, start: iso(view.start), end: iso(view.end), format };
    // A trial, since a browser does not show why a download is refused.
    const read = async (response) => {
      await response.body.cancel();
      return response.headers.get("Rbnb-Truncated") === "true";
    };
    try {
      if (await link.fetch("api/data", query, { read })) {
        complain("Part of this window has expired. The download has what the ring still holds.");
      }
      make("a", { href: await link.ticketed("api/data", query), download: "" }).click();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      complain(`Cannot download this: ${error.message}.`);
    }
  }

  dark.onchange = applyTheme;
  applyTheme();
  return {
    ...{ link, complain, showAll, showTime, showSide, switchTheme, download },
    remove: (name) => view.remove(name),
    toggle: (name) => (view.channels.includes(name) ? view.remove(name) : add(name, null)),
    join: (name) => add(name, view.selected),
  };
}
