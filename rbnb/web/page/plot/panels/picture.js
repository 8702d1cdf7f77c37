// The panel for a blob channel: a strip of marks, and one blob, as a picture if it is one.
//
// It shows the last blob before the cursor, or else before the window's end.

import { createElement } from "../../base/dom.js";
import { sizeText } from "../../base/numbers.js";
import { MILLISECOND, dateTimeText, earliest, iso, parseTime } from "../../base/times.js";
import { PICK_RADIUS_PIXELS } from "../cursor.js";
import { NOTHING } from "./panel.js";
import { SampleStrip } from "./sample_strip.js";

// Pictures are recognised by how their Base64 begins. The channel's MIME type is not trusted, since
// an SVG could hold a script.
const TYPES = { iVBORw0KGg: "image/png", "/9j/": "image/jpeg" };

export class PicturePanel extends SampleStrip {
  #image = createElement("img", { hidden: true });

  constructor([channel], actions, colours) {
    super("picture", channel, actions, colours);
    this.#image.alt = `A picture from ${channel.name}`;
    this.element.append(this.#image);
  }

  updateReadout({ view, traces, catalog, pixel }, at) {
    const [name] = this.names;
    const trace = traces.get(name);
    if (!trace) return;
    let until = at?.time ?? view.end;
    // The pointer may be on a mark, and yet a little before the time of that picture.
    const near = at?.over?.names[0] === name && trace.nearest(until);
    if (near && near.distance <= PICK_RADIUS_PIXELS * pixel)
      until = earliest(trace.timeOf(near.cell.last), view.end);
    const [cell] = trace.beside(until);
    // The key must change whenever the blob may have: with the cell and its count or, inside a cell
    // or with no cell, with the time.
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
    const [row] = await this.actions.connection.fetch("api/data", { channel, start: iso(until) });
    const when = row && dateTimeText(parseTime(row.time), zone, MILLISECOND);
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
