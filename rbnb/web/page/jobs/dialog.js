// The dialog of jobs and agents. The view says whether it is open, and which job is chosen.

import { byId, createElement, setText } from "../base/dom.js";
import { JOB_FILTERS } from "../view/view.js";
import { clearAgents, showAgents } from "./agent_list.js";
import { asSentence } from "./format.js";
import { JobDetails } from "./job_details.js";
import { JobList, MAX_ROWS } from "./job_list.js";
import { Poll } from "./poll.js";

const LOST = "The link to the server is lost, so this may be out of date. Trying again…";

export class JobsDialog {
  #poll = new Poll(
    (filter, options) => this.#refresh(filter, options),
    () => this.#clear(),
  );
  #list;
  #details;
  #shown = { jobs: null, job: null };

  constructor(connection, view, catalog) {
    Object.assign(this, { connection, view });
    this.#list = new JobList(connection, view);
    this.#details = new JobDetails(connection, view, catalog, () => this.#poll.refreshNow());
    const filter = byId("jobs-filter");
    const label = (state) => (state === "all" ? "All states" : state);
    filter.append(...JOB_FILTERS.map((value) => createElement("option", { value }, label(value))));
    filter.onchange = () => (view.jobs = filter.value);
    byId("jobs-close").onclick = byId("jobs").oncancel = () => (view.jobs = view.job = null);
    byId("job-back").onclick = () => (view.job = null);
  }

  /** Opens, closes and refreshes the dialog. Called at each animation frame. */
  update() {
    const { jobs, job, zone } = this.view;
    this.#poll.update(jobs);
    this.#details.update();
    if (jobs !== this.#shown.jobs) this.#open(jobs);
    if (job !== this.#shown.job) this.#choose(job);
    this.#shown = { jobs, job };
    if (!jobs) return;
    setText(byId("jobs-zone"), zone === "utc" ? "Times in UTC" : "Local times");
    setText(byId("jobs-trouble"), this.connection.lost ? LOST : asSentence(this.#poll.refusal));
  }

  #clear() {
    this.#list.clear();
    clearAgents();
  }

  #open(filter) {
    this.#list.clear();
    if (!filter) {
      clearAgents();
      return byId("jobs").close();
    }
    byId("jobs-filter").value = filter;
    if (!byId("jobs").open) byId("jobs").showModal();
  }

  #choose(job) {
    byId("job").hidden = !job;
    this.#list.mark();
    // On a narrow screen, the job takes the place of the list.
    if (job && !byId("jobs-overview").checkVisibility()) byId("job-title").focus();
    if (!job && this.view.jobs) this.#list.focus(this.#shown.job);
  }

  async #refresh(filter, options) {
    const query = { state: filter === "all" ? [] : filter, limit: MAX_ROWS + 1 };
    const [jobs, agents] = await Promise.all([
      this.connection.fetch("api/jobs", query, options),
      this.connection.fetch("api/agents", {}, options),
    ]);
    this.#list.show(jobs.reverse());
    showAgents(agents, this.view.zone, this.connection.now);
  }
}
