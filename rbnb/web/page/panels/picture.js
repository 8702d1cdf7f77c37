// Blobs: the last one at the cursor, or else at the window's end, as a picture if it is one.

import { REACH_PIXELS } from "../cursor.js";
import { make } from "../dom.js";
import { sizeText } from "../numbers.js";
import { MILLISECOND, clockText, dateText, earliest, iso, parseTime } from "../times.js";
import { Marks } from "./marks.js";
import { NOTHING } from "./panel.js";

// By how their Base64 begins, and not by the channel's MIME type: an SVG could hold a script.
const TYPES = { iVBORw0KGg: "image/png", "/9j/": "image/jpeg" };

export class Picture extends Marks {
  #image = make("img", { hidden: true });

  constructor([channel], actions, colours) {
    super("picture", channel, actions, colours);
    this.#image.alt = `A picture from ${channel.name}`;
    this.element.append(this.#image);
  }

  read({ view, traces, catalog, pixel }, at) {
    const [name] = this.names;
    const trace = traces.get(name);
    if (!trace) return;
    let until = at?.time ?? view.end;
    // The pointer may be on a mark, and yet a little before the time of that picture.
    const near = at?.over?.names[0] === name && trace.nearest(until);
    if (near && near.distance <= REACH_PIXELS * pixel)
      until = earliest(trace.timeOf(near.cell.last), view.end);
    const [cell] = trace.beside(until);
    // Another cell or count means another blob. Within a cell, or with none, any other time may.
    let mark = view.mode === "live" || until;
    if (cell && trace.timeOf(cell.last) <= until) mark = trace.timeOf(cell.last);
    else if (cell && at) mark = until;
    const key = `${view.zone} ${catalog.channels.get(name)?.epoch} ${mark} ${cell?.count}`;
    const refused = (message) => {
      this.#image.hidden = true;
      this.show(message);
    };
    this.lookUp(key, () => this.#load(until, view.zone), refused);
  }

  async #load(until, zone) {
    const [channel] = this.names;
    const [row] = await this.actions.link.fetch("api/data", { channel, start: iso(until) });
    const time = row && parseTime(row.time);
    const when = row && `${dateText(time, zone)} ${clockText(time, zone, MILLISECOND)}`;
    await this.#present(row?.[channel], when);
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
