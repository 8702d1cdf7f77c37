// Asks the server again and again. It moves with the screen's frames, and a hidden tab has none.

import { Refusal } from "../link.js";

const PERIOD_MS = 1000;

export class Poll {
  refusal = ""; // of the last answer
  #ask;
  #clear;
  #subject = null;
  #due = 0;
  #abort = new AbortController();

  /**
   * `ask` takes the subject, and the options for `link.fetch`. After a refusal, `clear` removes
   * what earlier answers have shown.
   */
  constructor(ask, clear) {
    [this.#ask, this.#clear] = [ask, clear];
  }

  /** Once for each frame of the screen. With a subject of null, it rests. */
  update(subject) {
    if (subject !== this.#subject) {
      [this.#subject, this.refusal] = [subject, ""];
      this.hurry();
    }
    if (subject !== null && performance.now() >= this.#due) this.#run();
  }

  /** An answer that is under way is dropped, since it may be stale. */
  hurry() {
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
      if (!(error instanceof Refusal)) throw error;
      this.refusal = error.message;
      this.#clear();
    } finally {
      if (!signal.aborted) this.#due = performance.now() + PERIOD_MS;
    }
  }
}
