// The chosen job, and what can be done with it.

import { byId, list, make, write } from "../dom.js";
import { Refusal } from "../link.js";
import { between, lengthText, parseTime } from "../times.js";
import { FINISHED } from "../view.js";
import { Output } from "./output.js";
import { plotWindow } from "./plot.js";
import { Poll } from "./poll.js";
import { exactTimeText, sentence, showState, timeText } from "./words.js";

export class Details {
  #poll = new Poll(
    (id, options) => this.#refresh(id, options),
    () => this.#begin(this.#id),
  );
  #output = new Output();
  #id = null;
  #job = null; // once it is loaded
  #acting = false;

  /** `changed` is called after a cancel or a retry. */
  constructor(link, view, catalog, changed) {
    Object.assign(this, { link, view, changed });
    const actions = {
      "job-cancel": (job) => this.#change(job, "cancel"),
      "job-retry": (job) => this.#change(job, "retry"),
      "job-plot": (job) => plotWindow(job, link, view, catalog),
      "job-log": (job) => this.#download(job),
    };
    for (const [id, action] of Object.entries(actions))
      byId(id).onclick = () => byId(id).ariaDisabled !== "true" && this.#act(action);
  }

  /** Once for each frame of the screen. */
  update() {
    if (this.view.job !== this.#id) this.#begin(this.view.job);
    this.#poll.update(this.#id);
    write(byId("job-trouble"), sentence(this.#poll.refusal));
  }

  #begin(id) {
    [this.#id, this.#job, this.#acting] = [id, null, false];
    this.#output.clear();
    byId("job-body").hidden = true;
    write(byId("job-title"), `Job ${id}`);
    write(byId("job-refusal"), "");
    showState(byId("job-state"), "");
  }

  async #refresh(id, options) {
    const pieces = await this.link.fetch(`page/jobs/${id}`, this.#output.next, options);
    const job = pieces.pop();
    // A server with another data folder has given the id to another job.
    if (this.#job && this.#job.created !== job.created) return this.#begin(id);
    this.#show(job);
    this.#output.add(pieces);
  }

  #show(job) {
    this.#job = job;
    const { zone } = this.view;
    byId("job-body").hidden = false;
    write(byId("job-title"), `Job ${job.id}: ${job.task}`);
    showState(byId("job-state"), job.state);
    write(byId("job-reason"), job.reason);
    // Not `disabled` or `hidden`, with which a button would lose the focus.
    const finished = FINISHED.includes(job.state);
    byId("job-cancel").ariaDisabled = `${finished}`;
    byId("job-retry").ariaDisabled = `${job.state === "running" || !(finished || job.attempts)}`;
    byId("job-plot").hidden = !(job.channels.length && job.start);
    list(byId("job-facts"), facts(job, zone), pair);
    list(byId("job-metadata"), Object.entries(job.metadata), pair);
    const changes = job.history.map((each) => ({ ...each, time: timeText(each.time, zone) }));
    list(byId("job-history"), changes, change);
  }

  async #act(action) {
    if (this.#acting) return;
    const job = this.#job;
    this.#acting = true;
    write(byId("job-refusal"), "");
    try {
      await action(job);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (job.id === this.#id) write(byId("job-refusal"), sentence(error.message));
    } finally {
      this.#acting = false;
    }
  }

  async #change({ id }, verb) {
    const job = await this.link.fetch(`api/jobs/${id}/${verb}`, {}, { method: "POST", once: true });
    if (id === this.#id) this.#show(job);
    this.#poll.hurry();
    this.changed();
  }

  async #download({ id }) {
    const href = await this.link.ticketed(`api/jobs/${id}/log`);
    make("a", { href, download: `job-${id}.log` }).click();
  }
}

function facts(job, zone) {
  const time = (iso) => iso && timeText(iso, zone);
  const [start, end] = [job.start, job.end].map((iso) => iso && exactTimeText(iso, zone));
  const by = job.trigger ? `trigger ${job.trigger}` : job.submitter && `token ${job.submitter}`;
  return Object.entries({
    Channels: job.channels.join("\n"),
    Window: start && `${start} to\n${end}`,
    Length: start && lengthText(between(parseTime(job.start), parseTime(job.end))),
    Incomplete: job.incomplete.map((name) => `${name} had not reached its end`).join("\n"),
    Added: time(job.created) + (by ? `, by ${by}` : ""),
    Started: job.started && `${time(job.started)}, on ${job.agent}`,
    Finished: time(job.finished),
    Attempts: job.attempts || null,
    "Exit status": job.exit_status,
  }).filter(([, value]) => value !== null && value !== "");
}

const pair = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value));

function change({ time, state, reason }) {
  const badge = showState(make("span", { className: "state" }), state);
  const why = make("span", { className: "reason" }, reason);
  return make("li", {}, make("time", {}, time), badge, why);
}
