// Changes to the view that the user can ask for from several places.

import { narrow, showSide } from "./looks.js";
import { complain } from "./notice.js";
import { SECOND, between, later } from "./times.js";
import { MAX_CHANNELS } from "./view.js";

const LIVE_SPANS = [30, 300, 3600, 86400].map((each) => each * SECOND);
const LEAST_SAMPLES_SHOWN = 20;

export class Actions {
  constructor(link, view, catalog, cursor) {
    Object.assign(this, { link, view, catalog, cursor });
  }

  toggle(name) {
    if (this.view.channels.includes(name)) this.view.remove(name);
    else this.add(name, null);
  }

  /** To the plot of the channel `beside`, or else to a new one. */
  add(name, beside) {
    const { view } = this;
    if (view.channels.length >= MAX_CHANNELS)
      return complain(`A view can have ${MAX_CHANNELS} channels.`);
    if (!view.plots.length) this.#frame(name);
    view.add(name, beside);
    view.selected = name;
    if (narrow.matches) showSide(false);
  }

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

  /** A recording that is seen to its end plays from its start, in a window that leaves it room. */
  playOrPause() {
    const { view } = this;
    if (view.mode !== "paused") return (view.mode = "paused");
    const { oldest, newest } = this.catalog.extent(view.channels) ?? {};
    if (view.end > newest && oldest < newest && !this.link.isRecent(newest)) {
      view.show(oldest, Math.min(view.span, between(oldest, newest) / 10));
    }
    view.mode = "playing";
  }

  /** The first channel sets the window: live if it is, and else all that the ring has of it. */
  #frame(name) {
    const { oldest, newest, samples } = this.catalog.channels.get(name) ?? {};
    if (samples && !this.link.isRecent(newest)) return this.showAll([name]);
    const step = samples > 1 ? between(oldest ?? newest, newest) / (samples - 1) : 0;
    this.view.mode = "live";
    this.view.span =
      LIVE_SPANS.find((span) => span >= LEAST_SAMPLES_SHOWN * step) ?? LIVE_SPANS.at(-1);
  }
}
