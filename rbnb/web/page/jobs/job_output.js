// Shows the end of a job's output. Text is only appended, so that a selection survives.

import { byId, setText } from "../base/dom.js";

const MAX_CHARACTERS = 100_000;
// eslint-disable-next-line no-control-regex -- a terminal's codes begin with ESC
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export class JobOutput {
  /** The attempt and the number of the next piece of output to ask for. */
  next;
  #cut;

  clear() {
    [this.next, this.#cut] = [{ attempt: 1, number: 0 }, false];
    byId("job-output").replaceChildren();
  }

  add(pieces) {
    const box = byId("job-output");
    let text = "";
    for (const [attempt, number, piece] of pieces) {
      if (attempt !== this.next.attempt) {
        const last = (text || box.lastChild?.data)?.at(-1) ?? "\n";
        text += `${last === "\n" ? "" : "\n"}[attempt ${attempt}]\n`;
      }
      text += piece.replaceAll(TERMINAL_CODES, "").replaceAll(/\r\n?/g, "\n");
      this.next = { attempt, number: number + 1 };
    }
    if (text) this.#append(box, text);
    byId("job-log").hidden = !box.firstChild;
    const note = this.#cut ? "Only its end is shown." : "";
    setText(byId("job-output-note"), box.firstChild ? note : "None");
  }

  #append(box, text) {
    const following = box.scrollHeight - box.scrollTop - box.clientHeight < 4;
    box.append(text.slice(-MAX_CHARACTERS));
    // Someone who has scrolled back keeps their place, for as long as that stays cheap.
    let excess = box.textContent.length - MAX_CHARACTERS * (following ? 1 : 5);
    this.#cut ||= excess > 0 || text.length > MAX_CHARACTERS;
    while (excess > 0) {
      const first = box.firstChild;
      const count = Math.min(excess, first.length);
      first.deleteData(0, count);
      if (!first.length) first.remove();
      excess -= count;
    }
    if (following) box.scrollTop = box.scrollHeight;
  }
}
