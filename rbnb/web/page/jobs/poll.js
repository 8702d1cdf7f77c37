// Repeats a request once a second. Animation frames drive it, so a hidden tab makes no requests.

import { refusalText } from "../data/connection.js";

const PERIOD_MS = 1000;

export class Poll {
  refusal = ""; // the message, if the last request was refused
  #ask;
  #clear;
  #subject = null;
  #due = 0;
  #abort = new AbortController();

  /**
   * `ask` makes the request, given the subject and the options for `Connection.fetch`. After a
   * refusal, `clear` removes what earlier answers have shown.
   */
  constructor(ask, clear) {
    [this.#ask, this.#clear] = [ask, clear];
  }

  /** Makes a request if one is due and `subject` is not null. Called at each animation frame. */
  update(subject) {
    if (subject !== this.#subject) {
      [this.#subject, this.refusal] = [subject, ""];
      this.refreshNow();
    }
    if (subject !== null && performance.now() >= this.#due) this.#run();
  }

  /** Makes the next request due at once. One under way is aborted, since it may be stale. */
  refreshNow() {
    this.#abort.abort();
    this.#abort = new AbortController();
    this.#due = 0;
  }

  async #run() {
    const { signal } = this.#abort;
    this.#due = Infinity;
    try {
      await this.#ask(this.#subject, { signal });
      this.refusal = "";
    } catch (error) {
      if (signal.aborted) return;
      this.refusal = refusalText(error);
      this.#clear();
    } finally {
      if (!signal.aborted) this.#due = performance.now() + PERIOD_MS;
    }
  }
}
