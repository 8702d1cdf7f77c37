// Text as a list, newest first.

import { REACH_PIXELS } from "../cursor.js";
import { arrange, make } from "../dom.js";
import { counted } from "../numbers.js";
import { MILLISECOND, SECOND, clockText, dateText, iso, parseTime } from "../times.js";
import { MAX_EVENTS, MAX_TEXT, nearestEvent } from "../trace.js";
import { Marks } from "./marks.js";

const DATES_FROM = 6 * 3600 * SECOND;

export class Events extends Marks {
  #list = make("ol");
  #rows = new Map();
  #events = [];
  #found = []; // the events beside the cursor that last came from the server
  #showFound = null; // while the cursor is on a mark that the list lacks

  constructor([channel], actions, colours) {
    super("events", channel, actions, colours);
    this.element.append(this.#list);
  }

  draw(scene) {
    super.draw(scene);
    const { view, traces } = scene;
    const [start, end] = [view.start, view.end];
    this.#events = (traces.get(this.names[0])?.events ?? [])
      .filter(({ time }) => time >= start && time <= end)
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
    const [name] = this.names;
    const [trace, reach] = [traces.get(name), REACH_PIXELS * pixel];
    const listed = this.#events.length;
    const partly = trace?.events.length >= MAX_EVENTS && this.count > listed;
    const count = partly
      ? `${listed} of ${counted(this.count, "event")}`
      : counted(listed, "event");
    this.#showFound = null;
    if (!at || !trace) return this.show(count);
    if (at.event && at.name === name) return this.show(at.event.text);
    if (trace.listsFrom(at.time) || !trace.around(at.time, reach).length)
      return this.show(nearestEvent(trace.events, at.time, reach)?.text ?? count);

    // The list has only the newest texts, and this mark is older.
    // A mark can be up to a pixel from its event.
    const text = () => nearestEvent(this.#found, at.time, reach + pixel)?.text;
    this.#showFound = () => this.show(text() ?? count);
    this.#showFound();
    const refused = (message) => this.show(message);
    this.lookUp(at.time, () => this.#findBeside(at.time), refused);
  }

  async #findBeside(time) {
    const [channel] = this.names;
    const ask = (reference) =>
      this.actions.link.fetch("api/data", { channel, reference, start: iso(time) });
    const rows = (await Promise.all([ask("absolute"), ask("next")])).flat();
    const eventOf = (row) => ({ time: parseTime(row.time), text: row[channel].slice(0, MAX_TEXT) });
    this.#found = rows.map(eventOf);
    this.#showFound?.();
  }

  #row(time, text, view) {
    const when =
      (view.span >= DATES_FROM ? `${dateText(time, view.zone)} ` : "") +
      clockText(time, view.zone, MILLISECOND);
    const onclick = () => this.actions.showEvent(this.names[0], { time, text });
    return make(
      "li",
      {},
      make("button", { onclick }, make("time", {}, when), make("span", {}, text)),
    );
  }
}
