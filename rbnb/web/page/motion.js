// Moves the window: after the newest sample while live, and at the chosen speed while playing.

import { clamp } from "./numbers.js";
import { MILLISECOND, SECOND, between, bounded, earliest, later } from "./times.js";

const EASING_MS = 400;
const MAX_STEP_MS = 250; // a tab that was hidden plays on from where it was

export class Motion {
  #before = 0;
  #following = false;

  constructor(feed) {
    Object.assign(this, { link: feed.link, view: feed.view, catalog: feed.catalog, feed });
  }

  advance(now) {
    const elapsed = Math.min(now - this.#before, MAX_STEP_MS);
    this.#before = now;
    if (this.view.mode === "playing") this.#play(elapsed);
    else this.view.position = null;
    if (this.view.mode === "live") this.#follow(now, elapsed);
    else this.#following = false;
  }

  // Samples come in bursts, by a clock that may be wrong. So the end runs on by this machine's
  // clock, and eases towards them. It stops before the last of them would leave the window.
  #follow(now, elapsed) {
    const { view } = this;
    const { time: newest, at } = this.feed.edge ?? { time: this.link.now, at: null };
    const slack = view.span >= SECOND && at ? view.span / 2 : 0;
    const ahead = clamp((now - at) * MILLISECOND, 0, slack);
    const target = later(newest, ahead + 1);
    const running = later(view.end, elapsed * MILLISECOND);
    const off = between(running, target);
    const smooth =
      this.#following && ahead < slack && Math.abs(off) < Math.min(view.span / 4, 2 * SECOND);
    view.end = bounded(smooth ? later(running, (off * elapsed) / EASING_MS) : target);
    this.#following = true;
  }

  // `position` keeps time, and the window waits for what is loaded. So a window that passes
  // quicker than it loads is shown as by a strobe, and never empty.
  #play(elapsed) {
    const { view } = this;
    const { playable } = this.feed;
    view.position = bounded(later(view.position ?? view.end, elapsed * MILLISECOND * view.speed));
    if (playable !== null) view.end = earliest(view.position, playable);
    const newest = this.catalog.extent(view.channels)?.newest ?? view.position;
    if (view.position < newest) return;
    if (this.link.isRecent(newest)) view.mode = "live";
    else view.show(later(newest, 1 - view.span));
  }
}
