// What every plot has: a legend with its readout, a figure, and a note for when that is empty.

import { make, write } from "../dom.js";
import { Figure } from "../figure.js";
import { clockText, dateText } from "../times.js";

export const NOTHING = "–";
const MAX_RESERVED = 28; // characters

/**
 * A kind of panel has `draw(scene)`, and `read(scene, at)` for its readout, where `at` is the
 * resolved cursor, or null for the window's last values. A scene has the view, the traces, the
 * catalog, the feed, and the length of time in a `pixel`.
 */
export class Panel {
  figure = new Figure();
  legend = make("div", { className: "legend" });
  #words = make("span");
  #jump = make("button", { textContent: "Go there" });
  #note = make("p", { className: "note", hidden: true }, this.#words, this.#jump);

  constructor(kind, channels, actions) {
    const names = channels.map((channel) => channel.name);
    Object.assign(this, { names, actions });
    const label = names.join(", ");
    this.element = make(
      "section",
      { className: `panel ${kind}`, ariaLabel: label },
      this.legend,
      this.figure.element,
      this.#note,
    );
    this.#jump.onclick = () => actions.showAll(names);
  }

  /**
   * Returns a function that shows its value, and that value's age if it is from another moment.
   * Only an entry with a `channel` can be removed.
   */
  addEntry(label, colour, channel = null) {
    const onclick = () => this.actions.view.remove(channel);
    const swatch = channel
      ? make(
          "button",
          { className: "swatch", ariaLabel: `Remove ${channel}`, title: "Remove", onclick },
          "×",
        )
      : make("span", { className: "swatch" });
    const value = make("output", { ariaLive: "off", ariaLabel: label });
    swatch.style.setProperty("--colour", colour);
    this.legend.append(
      make(
        "div",
        { className: "entry" },
        swatch,
        make("span", { className: "name", title: label }, label),
        value,
      ),
    );
    let longest = 0;
    return (reading, age) => {
      const text = age ? `${reading}, ${age}` : reading;
      write(value, text);
      value.classList.toggle("aged", Boolean(age));
      // It never shrinks, or the legend would jump about as values change.
      longest = Math.max(longest, Math.min(text.length, MAX_RESERVED));
      value.style.minWidth = `${longest}ch`;
    };
  }

  /** Says why the plot is empty, if it is. */
  explain({ view, traces, catalog, feed }) {
    const refusal = this.names.map((name) => feed.refusalOf(name)).find(Boolean);
    const hint = this.names.map((name) => feed.hintOf(name)).find(Boolean);
    const shows = (name) => traces.get(name)?.within(view.start, view.end).length;
    const extent = catalog.extent(this.names);
    const elsewhere =
      extent && !this.names.some(shows) && (extent.newest < view.start || extent.oldest > view.end);
    const lags =
      view.mode === "live" &&
      this.names.every((name) => catalog.channels.get(name)?.computed) &&
      feed.link.isRecent(extent?.newest ?? 0n);
    let text = refusal ?? "";
    if (!this.names.some((name) => catalog.channels.has(name)))
      text ||= hint ?? "Waiting for this channel to appear.";
    else if (!extent) text ||= "The ring holds no samples of it.";
    else if (elsewhere && lags) text ||= "While live, a computed channel needs a longer window.";
    else if (elsewhere) {
      const [which, time] =
        extent.newest < view.start ? ["last", extent.newest] : ["oldest", extent.oldest];
      text ||= `Its ${which} sample is from ${dateText(time, view.zone)} ${clockText(time, view.zone, 1e9)}.`;
    } else if (hint && !this.names.some(shows)) text ||= hint;
    write(this.#words, text);
    this.#note.hidden = !text;
    this.#jump.hidden = !elsewhere || lags || Boolean(refusal);
  }
}
