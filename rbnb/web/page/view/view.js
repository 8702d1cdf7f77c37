// The page's state: which channels are in which plots, and which window of time is shown.

import { clamp } from "../base/numbers.js";
import {
  SECOND,
  between,
  bounded,
  exactLength,
  iso,
  later,
  parseLength,
  parseTime,
} from "../base/times.js";

export const MAX_CHANNELS = 64;
export const FINISHED = ["skipped", "completed", "failed", "cancelled"];
export const JOB_FILTERS = ["all", "waiting", "running", "returned", ...FINISHED];
const MIN_SPAN = 20;
const MAX_SPAN = 200 * 365 * 86400 * SECOND;
const DEFAULT_SPAN = 30 * SECOND;

const clamped = (span) => Math.round(clamp(span, MIN_SPAN, MAX_SPAN));
const encoded = (name) => encodeURIComponent(name).replace(/%2F|%3D/g, decodeURIComponent);

export const isChannelName = (text) => /^[^*?/]+\/[^*?]+$/.test(text);

/**
 * All that the user has chosen. Controls change it, and the other parts catch up with it at each
 * animation frame. It is saved in the fragment of the page's address.
 *
 * A `place` is a position across the window, from 0 at its start to 1 at its end.
 */
export class View {
  plots = []; // each a list of channel names
  selected = null; // a channel of the selected plot, to which "+" adds others
  mode = "live"; // or "paused" or "playing"
  end = 0n;
  span = DEFAULT_SPAN;
  speed = 1;
  zone = "utc";
  position = null; // while playing, where the end would be if loading took no time
  jobs = null; // while the jobs are shown, one of JOB_FILTERS
  job = null; // the id of the job whose details are shown

  get start() {
    return bounded(later(this.end, -this.span));
  }

  get channels() {
    return this.plots.flat();
  }

  get selectedPlot() {
    return this.plots.find((names) => names.includes(this.selected)) ?? [];
  }

  timeAt(place) {
    return later(this.start, place * this.span);
  }

  placeOf(time) {
    return between(this.start, time) / this.span;
  }

  /** Adds a channel to the plot of the channel `beside`, or else to a new plot. */
  add(name, beside = null) {
    this.remove(name);
    const plot = this.plots.find((names) => names.includes(beside));
    if (plot) plot.push(name);
    else this.plots.push([name]);
  }

  remove(name) {
    this.plots = this.plots
      .map((names) => names.filter((each) => each !== name))
      .filter((names) => names.length);
  }

  /** Pauses, and shows this window. */
  show(start, span = this.span) {
    this.span = clamped(span);
    this.end = bounded(later(start, this.span));
    this.mode = "paused";
  }

  showAround(time, span = this.span) {
    this.show(later(time, -clamped(span) / 2), span);
  }

  pan(share) {
    this.show(this.timeAt(share));
  }

  /** Scales the span around `place`. A live or playing window keeps its end, and moves on. */
  zoom(factor, place = 0.5) {
    const span = clamped(this.span * factor);
    if (this.mode === "paused") this.show(later(this.timeAt(place), -place * span), span);
    else this.span = span;
  }

  /** The view as the fragment of an address. */
  get address() {
    const parts = this.plots.map((names) => `plot=${names.map(encoded).join(",")}`);
    parts.push(`span=${exactLength(this.span)}`);
    if (this.mode !== "live") parts.push(`end=${iso(this.end)}`);
    if (this.speed !== 1) parts.push(`speed=${this.speed}`);
    if (this.zone !== "utc") parts.push(`zone=${this.zone}`);
    if (this.jobs) parts.push(`jobs=${this.jobs}`);
    if (this.job) parts.push(`job=${this.job}`);
    return `#${parts.join("&")}`;
  }

  /** Sets the view from an address's fragment, and returns the parts that are not valid. */
  open(address) {
    Object.assign(this, new View(), { end: this.end });
    return address
      .replace(/^#/, "")
      .split("&")
      .filter((part) => part && !this.#take(part));
  }

  #take(part) {
    const [, key, text] = /^(\w*)=?(.*)$/s.exec(part);
    let values;
    try {
      values = text.split(",").map(decodeURIComponent);
    } catch {
      return false;
    }
    const [value] = values;
    if (key === "plot" && values.every(isChannelName)) {
      if (this.channels.length + values.length > MAX_CHANNELS) return false;
      const names = [...new Set(values.map((name) => name.normalize()))];
      for (const name of names) this.add(name, names[0]);
    } else if (key === "span" && parseLength(value)) this.span = clamped(parseLength(value));
    else if (key === "end" && parseTime(value) !== null)
      [this.end, this.mode] = [parseTime(value), "paused"];
    else if (key === "speed" && value > 0 && value <= 1e6) this.speed = Number(value);
    else if (key === "zone" && ["utc", "local"].includes(value)) this.zone = value;
    else if (key === "jobs" && JOB_FILTERS.includes(value || "all")) this.jobs = value || "all";
    else if (key === "job" && /^[1-9]\d{0,14}$/.test(value))
      [this.jobs, this.job] = [this.jobs ?? "all", Number(value)];
    else return false;
    return true;
  }
}
