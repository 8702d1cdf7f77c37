// The dialog of jobs and agents, in step with the view.

import { byId, make, write } from "../dom.js";
import { JOB_FILTERS } from "../view.js";
import { clearAgents, showAgents } from "./agents.js";
import { Details } from "./details.js";
import { Poll } from "./poll.js";
import { MAX_ROWS, Rows } from "./rows.js";
import { sentence } from "./words.js";

const LOST = "The link to the server is lost, so this may be out of date. Trying again…";

export class Jobs {
  #poll = new Poll(
    (filter, options) => this.#refresh(filter, options),
    () => this.#clear(),
  );
  #rows;
  #details;
  #shown = { jobs: null, job: null };

  constructor(link, view, catalog) {
    Object.assign(this, { link, view });
    this.#rows = new Rows(link, view);
    this.#details = new Details(link, view, catalog, () => this.#poll.hurry());
    const filter = byId("jobs-filter");
    const label = (state) => (state === "all" ? "All states" : state);
    filter.append(...JOB_FILTERS.map((value) => make("option", { value }, label(value))));
    filter.onchange = () => (view.jobs = filter.value);
    byId("jobs-close").onclick = byId("jobs").oncancel = () => (view.jobs = view.job = null);
    byId("job-back").onclick = () => (view.job = null);
  }

  /** Once for each frame of the screen. */
  update() {
    const { jobs, job, zone } = this.view;
    this.#poll.update(jobs);
    this.#details.update();
    if (jobs !== this.#shown.jobs) this.#open(jobs);
    if (job !== this.#shown.job) this.#choose(job);
    this.#shown = { jobs, job };
    if (!jobs) return;
    write(byId("jobs-zone"), zone === "utc" ? "Times in UTC" : "Local times");
    write(byId("jobs-trouble"), this.link.lost ? LOST : sentence(this.#poll.refusal));
  }

  #clear() {
    this.#rows.clear();
    clearAgents();
  }

  #open(filter) {
    this.#rows.clear();
    if (!filter) {
      clearAgents();
      return byId("jobs").close();
    }
    byId("jobs-filter").value = filter;
    if (!byId("jobs").open) byId("jobs").showModal();
  }

  #choose(job) {
    byId("job").hidden = !job;
    this.#rows.mark();
    // On a narrow screen, the job takes the place of the list.
    if (job && !byId("jobs-overview").checkVisibility()) byId("job-title").focus();
    if (!job && this.view.jobs) this.#rows.focus(this.#shown.job);
  }

  async #refresh(filter, options) {
    const query = { state: filter === "all" ? [] : filter, limit: MAX_ROWS + 1 };
    const [jobs, agents] = await Promise.all([
      this.link.fetch("api/jobs", query, options),
      this.link.fetch("api/agents", {}, options),
    ]);
    this.#rows.show(jobs.reverse());
    showAgents(agents, this.view.zone, this.link.now);
  }
}
