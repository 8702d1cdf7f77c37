// Moves the window: after the newest sample while live, and at the chosen speed while playing.

import { clamp } from "../base/numbers.js";
import { MILLISECOND, SECOND, between, bounded, earliest, later } from "../base/times.js";

const EASING_MS = 400;
const MAX_STEP_MS = 250; // so a tab that was hidden plays on from where it was

export class Playback {
  #before = 0;
  #following = false;

  constructor(loader) {
    const { connection, view, catalog } = loader;
    Object.assign(this, { connection, view, catalog, loader });
  }

  /** Moves the window's end. Called at each animation frame. */
  advance(now) {
    const elapsed = Math.min(now - this.#before, MAX_STEP_MS);
    this.#before = now;
    if (this.view.mode === "playing") this.#play(elapsed);
    else this.view.position = null;
    if (this.view.mode === "live") this.#follow(now, elapsed);
    else this.#following = false;
  }

  /**
   * Follows the newest sample.
   *
   * Samples come in bursts, stamped by a clock that may be wrong. So the window's end advances by
   * this machine's clock, and eases towards them. If they stop, it stops before the last of them
   * would leave the window.
   */
  #follow(now, elapsed) {
    const { view } = this;
    const { time: newest, at } = this.loader.liveEdge ?? { time: this.connection.now, at: null };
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

  /**
   * Advances `view.position` at the chosen speed, and the window as far as data is loaded.
   *
   * So a window that passes more quickly than it loads moves in jumps, and is never empty.
   */
  #play(elapsed) {
    const { view } = this;
    const { playable } = this.loader;
    view.position = bounded(later(view.position ?? view.end, elapsed * MILLISECOND * view.speed));
    if (playable !== null) view.end = earliest(view.position, playable);
    const newest = this.catalog.extent(view.channels)?.newest ?? view.position;
    // Late samples behind a stamp that lies ahead end at the present, and so does play.
    const hasStray = (name) => this.catalog.channels.get(name)?.corrected;
    const isAtPresent = this.connection.isFuture(view.position) && view.channels.some(hasStray);
    if (view.position < newest && !isAtPresent) return;
    if (this.connection.isRecent(newest)) view.mode = "live";
    else view.show(later(newest, 1 - view.span));
  }
}
