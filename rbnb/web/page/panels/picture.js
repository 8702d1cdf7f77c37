// Blobs: the last one at the cursor, or else at the window's end, as a picture if it is one.

import { make } from "../dom.js";
import { Refusal } from "../link.js";
import { sizeText } from "../numbers.js";
import { MILLISECOND, clockText, dateText, iso, parseTime } from "../times.js";
import { Marks } from "./marks.js";
import { NOTHING } from "./panel.js";

// By how their Base64 begins, and not by the channel's MIME type: an SVG could hold a script.
const TYPES = { iVBORw0KGg: "image/png", "/9j/": "image/jpeg" };

export class Picture extends Marks {
  #image = make("img", { hidden: true });
  #wanted = null;
  #shown = null;
  #busy = false;

  constructor([channel], actions, colours) {
    super("picture", channel, actions, colours);
    this.#image.alt = `A picture from ${channel.name}`;
    this.element.append(this.#image);
  }

  read({ view, traces, catalog }, at) {
    const until = at?.time ?? view.end - 1n;
    const trace = traces.get(this.names[0]);
    const cell = trace?.lastBefore(until + 1n);
    // Another cell or count means another blob. Within a cell, or with none, any other time may.
    let mark = view.mode === "live" || until;
    if (cell && trace.timeOf(cell.last) <= until) mark = trace.timeOf(cell.last);
    else if (cell && at) mark = until;
    const epoch = catalog.channels.get(this.names[0])?.epoch;
    this.#wanted = { key: `${view.zone} ${epoch} ${mark} ${cell?.count}`, until, zone: view.zone };
    if (trace && !this.#busy) this.#catchUp();
  }

  async #catchUp() {
    this.#busy = true;
    while (this.#shown !== this.#wanted.key) {
      const { key, until, zone } = this.#wanted;
      try {
        const [row] = await this.actions.link.fetch("api/data", {
          channel: this.names[0],
          start: iso(until),
        });
        const time = row && parseTime(row.time);
        const when = row && `${dateText(time, zone)} ${clockText(time, zone, MILLISECOND)}`;
        await this.#present(row?.[this.names[0]], when);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.show(error.message);
      }
      this.#shown = key;
    }
    this.#busy = false;
  }

  async #present(base64, when) {
    const type = Object.entries(TYPES).find(([start]) => base64?.startsWith(start))?.[1];
    const before = this.#image.src;
    let shown = false;
    if (type) {
      const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
      this.#image.src = URL.createObjectURL(new Blob([bytes], { type }));
      shown = await this.#image.decode().then(
        () => true,
        () => false,
      );
      URL.revokeObjectURL(before);
    }
    this.#image.hidden = !shown;
    if (base64 === undefined) return this.show(NOTHING);
    const size = sizeText(Math.floor((base64.replace(/=+$/, "").length * 3) / 4));
    this.show(`${size} at ${when}${shown ? "" : ", and not a JPEG or PNG picture"}`);
  }
}
