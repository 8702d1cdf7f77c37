// The panel for a text channel: a strip of marks, and a list of the texts, newest first.

import { createElement, renderList } from "../../base/dom.js";
import { counted } from "../../base/numbers.js";
import { MILLISECOND, SECOND, clockText, dateTimeText, iso, parseTime } from "../../base/times.js";
import { MAX_EVENTS, MAX_TEXT, nearestEvent } from "../../data/trace.js";
import { PICK_RADIUS_PIXELS } from "../cursor.js";
import { SampleStrip } from "./sample_strip.js";

const DATES_FROM = 6 * 3600 * SECOND;

export class EventPanel extends SampleStrip {
  #list = createElement("ol");
  #events = [];
  #found = []; // the events beside the cursor that last came from the server
  #showFound = null; // a function, while the cursor is on a mark that the list lacks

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
    const [zone, dated] = [view.zone, view.span >= DATES_FROM];
    const keyOf = ({ time, text }) => `${zone} ${dated} ${time} ${text}`;
    renderList(this.#list, this.#events, (event) => this.#row(event, zone, dated), keyOf);
  }

  updateReadout({ traces, pixel }, at) {
    const [name] = this.names;
    const [trace, radius] = [traces.get(name), PICK_RADIUS_PIXELS * pixel];
    const listed = this.#events.length;
    const partly = trace?.events.length >= MAX_EVENTS && this.count > listed;
    const count = partly
      ? `${listed} of ${counted(this.count, "event")}`
      : counted(listed, "event");
    this.#showFound = null;
    if (!at || !trace) return this.show(count);
    if (at.event && at.name === name) return this.show(at.event.text);
    if (trace.listsFrom(at.time) || !trace.around(at.time, radius).length)
      return this.show(nearestEvent(trace.events, at.time, radius)?.text ?? count);

    // The list has only the newest texts, and this mark is older.
    // A mark can be up to a pixel from its event.
    const text = () => nearestEvent(this.#found, at.time, radius + pixel)?.text;
    this.#showFound = () => this.show(text() ?? count);
    this.#showFound();
    const refused = (message) => this.show(message);
    this.lookUp(at.time, () => this.#findBeside(at.time), refused);
  }

  async #findBeside(time) {
    const [channel] = this.names;
    const ask = (reference) =>
      this.actions.connection.fetch("api/data", { channel, reference, start: iso(time) });
    const rows = (await Promise.all([ask("absolute"), ask("next")])).flat();
    const eventOf = (row) => ({ time: parseTime(row.time), text: row[channel].slice(0, MAX_TEXT) });
    this.#found = rows.map(eventOf);
    this.#showFound?.();
  }

  #row({ time, text }, zone, dated) {
    const when = (dated ? dateTimeText : clockText)(time, zone, MILLISECOND);
    const onclick = () => this.actions.showEvent(this.names[0], { time, text });
    const parts = [createElement("time", {}, when), createElement("span", {}, text)];
    return createElement("li", {}, createElement("button", { onclick }, ...parts));
  }
}
