// The list of jobs. It is one stop for the Tab key, and the arrow keys move within it.

import { byId, createElement, createSpan, renderList, setText } from "../base/dom.js";
import { showState, timeText } from "./format.js";

export const MAX_ROWS = 100;

const CUT = `Only the newest ${MAX_ROWS} are shown. “rbnb jobs ls” lists them all.`;

export class JobList {
  #buttons = [];

  constructor(connection, view) {
    Object.assign(this, { connection, view });
    byId("jobs-list").onkeydown = (event) => this.#press(event);
  }

  clear() {
    this.#buttons = renderList(byId("jobs-list"), []);
    setText(byId("jobs-none"), "");
    setText(byId("jobs-cut"), "");
  }

  /** Shows the jobs, which come newest first. More than `MAX_ROWS` means that the list is cut. */
  show(jobs) {
    const focused = this.#buttons.indexOf(document.activeElement);
    const shown = jobs.slice(0, MAX_ROWS);
    const keyOf = (job) => `${job.id} ${job.task}`;
    const rows = renderList(byId("jobs-list"), shown, (job) => this.#row(job), keyOf);
    this.#buttons = rows.map((row) => row.firstChild);
    for (const [place, job] of shown.entries()) {
      const [, , state, since, reason] = this.#buttons[place].children;
      showState(state, job.state);
      setText(since, timeText(job.history.at(-1).time, this.view.zone, this.connection.now));
      setText(reason, job.reason);
    }
    setText(byId("jobs-none"), jobs.length ? "" : this.#whyNone());
    setText(byId("jobs-cut"), jobs.length > MAX_ROWS ? CUT : "");
    if (focused >= 0 && !this.#buttons.includes(document.activeElement)) {
      const successor = this.#buttons[focused] ?? this.#buttons.at(-1) ?? byId("jobs-scroll");
      successor.focus({ preventScroll: true });
    }
    this.mark();
  }

  /** Highlights the chosen job, and picks the row at which Tab stops. */
  mark() {
    const chosen = this.#button(this.view.job);
    const focused = this.#buttons.find((button) => button === document.activeElement);
    const stop = focused ?? chosen ?? this.#buttons[0];
    for (const button of this.#buttons) {
      button.ariaCurrent = button === chosen ? "true" : null;
      button.tabIndex = button === stop ? 0 : -1;
    }
  }

  focus(id) {
    (this.#button(id) ?? byId("jobs-scroll")).focus();
    this.mark();
  }

  #button(id) {
    return this.#buttons.find((button) => button.value === `${id}`);
  }

  #row({ id, task }) {
    const button = createElement("button", { value: id, onclick: () => (this.view.job = id) });
    const name = createElement("span", { className: "task", title: task }, task);
    const filledByShow = [createSpan("state"), createElement("time"), createSpan("reason")];
    button.append(createSpan("id", id), name, ...filledByShow);
    return createElement("li", {}, button);
  }

  #whyNone() {
    const secured = sessionStorage.getItem("token") !== null;
    const state = this.view.jobs === "all" ? "" : `${this.view.jobs} `;
    const none = `There are no ${state}jobs${secured ? " that this token may see" : ""}.`;
    return state ? none : `${none}\nA trigger adds them, or “rbnb jobs add TASK”.`;
  }

  #press(event) {
    const place = this.#buttons.indexOf(event.target);
    const last = this.#buttons.length - 1;
    const next = { ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: last }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    this.#buttons[next]?.focus();
    this.mark();
  }
}
