// Shows the chosen job's details, with buttons to cancel it, retry it and plot its window.

import { byId, createElement, createSpan, renderList, setText, showNotice } from "../base/dom.js";
import { narrowScreen, showSidebar } from "../base/theme.js";
import { SECOND, between, lengthText, parseTime } from "../base/times.js";
import { Refusal } from "../data/connection.js";
import { FINISHED, MAX_CHANNELS, isChannelName } from "../view/view.js";
import { asSentence, exactTimeText, showState, timeText } from "./format.js";
import { JobOutput } from "./job_output.js";
import { Poll } from "./poll.js";

export class JobDetails {
  #poll = new Poll(
    (id, options) => this.#refresh(id, options),
    () => this.#begin(this.#id),
  );
  #output = new JobOutput();
  #id = null;
  #job = null; // once it is loaded
  #acting = false;

  /** `changed` is called after a cancel or a retry. */
  constructor(connection, view, catalog, changed) {
    Object.assign(this, { connection, view, changed });
    const actions = {
      "job-cancel": (job) => this.#change(job, "cancel"),
      "job-retry": (job) => this.#change(job, "retry"),
      "job-plot": (job) => plotWindow(job, connection, view, catalog),
      "job-log": (job) => this.#download(job),
    };
    for (const [id, action] of Object.entries(actions))
      byId(id).onclick = () => byId(id).ariaDisabled !== "true" && this.#act(action);
  }

  /** Follows the view's choice of job, and polls that. Called at each animation frame. */
  update() {
    if (this.view.job !== this.#id) this.#begin(this.view.job);
    this.#poll.update(this.#id);
    setText(byId("job-trouble"), asSentence(this.#poll.refusal));
  }

  #begin(id) {
    [this.#id, this.#job, this.#acting] = [id, null, false];
    this.#output.clear();
    byId("job-body").hidden = true;
    setText(byId("job-title"), `Job ${id}`);
    setText(byId("job-refusal"), "");
    showState(byId("job-state"), "");
  }

  async #refresh(id, options) {
    const pieces = await this.connection.fetch(`page/jobs/${id}`, this.#output.next, options);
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
    setText(byId("job-title"), `Job ${job.id}: ${job.task}`);
    showState(byId("job-state"), job.state);
    setText(byId("job-reason"), job.reason);
    // Use `ariaDisabled`, since with `disabled` or `hidden` a button would lose the focus.
    const finished = FINISHED.includes(job.state);
    byId("job-cancel").ariaDisabled = `${finished}`;
    byId("job-retry").ariaDisabled = `${job.state === "running" || !(finished || job.attempts)}`;
    byId("job-plot").hidden = !(job.channels.length && job.start);
    renderList(byId("job-facts"), facts(job, zone), definition);
    renderList(byId("job-metadata"), Object.entries(job.metadata), definition);
    const changes = job.history.map((each) => ({ ...each, time: timeText(each.time, zone) }));
    renderList(byId("job-history"), changes, historyRow);
  }

  async #act(action) {
    if (this.#acting) return;
    const job = this.#job;
    this.#acting = true;
    setText(byId("job-refusal"), "");
    try {
      await action(job);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (job.id === this.#id) setText(byId("job-refusal"), asSentence(error.message));
    } finally {
      this.#acting = false;
    }
  }

  async #change({ id }, verb) {
    const options = { method: "POST", once: true };
    const job = await this.connection.fetch(`api/jobs/${id}/${verb}`, {}, options);
    if (id === this.#id) this.#show(job);
    this.#poll.refreshNow();
    this.changed();
  }

  async #download({ id }) {
    const href = await this.connection.urlWithTicket(`api/jobs/${id}/log`);
    createElement("a", { href, download: `job-${id}.log` }).click();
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

const definition = ([name, value]) =>
  createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value));

function historyRow({ time, state, reason }) {
  const badge = showState(createSpan("state"), state);
  const why = createSpan("reason", reason);
  return createElement("li", {}, createElement("time", {}, time), badge, why);
}

const isExact = (text) => isChannelName(text) && !text.split("/").includes("...");

/** Closes the dialog, and replaces the plots by the job's channels in the job's window. */
async function plotWindow(job, connection, view, catalog) {
  const pattern = job.channels.filter((each) => !isExact(each));
  const found = pattern.length
    ? await connection.fetch("api/channels", { pattern }, { once: true })
    : [];
  const names = [...new Set([...job.channels.filter(isExact), ...found.map(({ name }) => name)])];
  if (!names.length) throw new Refusal(`no channel matches ${pattern.join(", ")}`);
  if (view.job !== job.id) return;
  if (names.length > MAX_CHANNELS)
    showNotice(`These are the first ${MAX_CHANNELS} of its channels.`);

  // Add a history entry, so that the browser's Back returns to the job and the old plots.
  history.replaceState(null, "", view.address);
  view.jobs = view.job = null;
  view.plots = names.slice(0, MAX_CHANNELS).map((name) => [name]);
  const [start, end] = [parseTime(job.start), parseTime(job.end)];
  if (start < end) view.show(start, between(start, end));
  else view.showAround(start, SECOND);
  history.pushState(null, "", view.address);
  catalog.refreshNow();
  if (narrowScreen.matches) showSidebar(false);
}
