// Text as a list, newest first.

import { REACH_PIXELS } from "../cursor.js";
import { arrange, make } from "../dom.js";
import { counted } from "../numbers.js";
import { MILLISECOND, SECOND, between, clockText, dateText } from "../times.js";
import { MAX_EVENTS } from "../trace.js";
import { Marks } from "./marks.js";

const DATES_FROM = 6 * 3600 * SECOND;

export class Events extends Marks {
  #list = make("ol");
  #rows = new Map();
  #events = [];

  constructor([channel], actions, colours) {
    super("events", channel, actions, colours);
    this.element.append(this.#list);
  }

  draw(scene) {
    super.draw(scene);
    const { view, traces } = scene;
    const [start, end] = [view.start, view.end];
    this.#events = (traces.get(this.names[0])?.events ?? [])
      .filter(({ time }) => time >= start && time < end)
      .reverse();
    const rows = new Map();
    for (const { time, text } of this.#events) {
      let key = `${view.zone} ${view.span >= DATES_FROM} ${time} ${text}`;
      while (rows.has(key)) key += " ";
      rows.set(key, this.#rows.get(key) ?? this.#row(time, text, view));
    }
    this.#rows = rows;
    arrange(this.#list, [...rows.values()]);
  }

  read({ traces, pixel }, at) {
    const isNear = (event) => Math.abs(between(at.time, event.time)) <= REACH_PIXELS * pixel;
    const listed = this.#events.length;
    const partly = traces.get(this.names[0])?.events.length >= MAX_EVENTS && this.count > listed;
    const count = partly
      ? `${listed} of ${counted(this.count, "event")}`
      : counted(listed, "event");
    this.show((at && this.#events.find(isNear)?.text) ?? count);
  }

  #row(time, text, view) {
    const when =
      (view.span >= DATES_FROM ? `${dateText(time, view.zone)} ` : "") +
      clockText(time, view.zone, MILLISECOND);
    const onclick = () => this.actions.showTime(time);
    return make(
      "li",
      {},
      make("button", { onclick }, make("time", {}, when), make("span", {}, text)),
    );
  }
}
