// Changes to the view that the user can ask for from several controls.

import { showNotice } from "../base/dom.js";
import { narrowScreen, showSidebar } from "../base/theme.js";
import { SECOND, between, later } from "../base/times.js";
import { MAX_CHANNELS } from "./view.js";

const LIVE_SPANS = [30, 300, 3600, 86400].map((each) => each * SECOND);
const LEAST_SAMPLES_SHOWN = 20;

export class Actions {
  constructor(connection, view, catalog, cursor) {
    Object.assign(this, { connection, view, catalog, cursor });
  }

  toggle(name) {
    if (this.view.channels.includes(name)) this.view.remove(name);
    else this.add(name, null);
  }

  /** Adds a channel to the plot of the channel `beside`, or else to a new plot. */
  add(name, beside) {
    const { view } = this;
    if (view.channels.length >= MAX_CHANNELS)
      return showNotice(`A view can have ${MAX_CHANNELS} channels.`);
    if (!view.plots.length) this.#fitWindowTo(name);
    view.add(name, beside);
    view.selected = name;
    if (narrowScreen.matches) showSidebar(false);
  }

  /** Plots a channel under its new name, in place of the old one. */
  follow(name, newName) {
    this.view.add(newName, name);
    this.view.remove(name);
  }

  /** Zooms to all the samples that these channels have. */
  showAll(names) {
    const extent = this.catalog.extent(names);
    if (!extent) return;
    const length = between(extent.oldest, extent.newest);
    this.view.showAround(later(extent.oldest, length / 2), 1.02 * length || 10 * SECOND);
  }

  showTime(time) {
    this.view.showAround(time);
    this.cursor.point(this.view.placeOf(time));
  }

  showEvent(name, event) {
    this.view.showAround(event.time);
    this.cursor.choose({ name, event, time: event.time });
  }

  /**
   * Pauses a moving window, or plays a paused one.
   *
   * If the window already shows the end of a recording, play starts at the recording's beginning,
   * with a window of at most a tenth of its length.
   */
  playOrPause() {
    const { view } = this;
    if (view.mode !== "paused") return (view.mode = "paused");
    const { oldest, newest } = this.catalog.extent(view.channels) ?? {};
    if (view.end > newest && oldest < newest && !this.connection.isRecent(newest)) {
      view.show(oldest, Math.min(view.span, between(oldest, newest) / 10));
    }
    view.mode = "playing";
  }

  /** Sets the window for the first channel: live if it has recent data, or else all of it. */
  #fitWindowTo(name) {
    const { oldest, newest, samples } = this.catalog.channels.get(name) ?? {};
    if (samples && !this.connection.isRecent(newest)) return this.showAll([name]);
    const step = samples > 1 ? between(oldest ?? newest, newest) / (samples - 1) : 0;
    this.view.mode = "live";
    this.view.span =
      LIVE_SPANS.find((span) => span >= LEAST_SAMPLES_SHOWN * step) ?? LIVE_SPANS.at(-1);
  }
}
