// The base class of the panels. There is one kind of panel for each kind of channel.

import { createElement, createSpan, setText } from "../../base/dom.js";
import { dateTimeText } from "../../base/times.js";
import { Figure } from "../figure.js";

export const NOTHING = "–";
const MAX_RESERVED = 28; // characters

/**
 * One plot: a legend with each channel's value, a figure, and a note for when that is empty.
 *
 * A subclass implements `draw(scene)`, and `updateReadout(scene, at)` for the legend's values. `at`
 * is the result of `Cursor.resolve`, or null for the window's last values. A scene has the view,
 * the traces, the catalog, the loader, and the length of time in a `pixel`.
 */
export class Panel {
  figure = new Figure();
  legend = createElement("div", { className: "legend" });
  #noteText = createElement("span");
  #jump = createElement("button", { textContent: "Go there" });
  #note = createElement("p", { className: "note", hidden: true }, this.#noteText, this.#jump);

  constructor(kind, channels, actions) {
    const names = channels.map((channel) => channel.name);
    Object.assign(this, { names, actions });
    const properties = { className: `panel ${kind}`, ariaLabel: names.join(", ") };
    this.element = createElement("section", properties);
    this.element.append(this.legend, this.figure.element, this.#note);
  }

  /**
   * Adds an entry to the legend, and returns a function that shows a value and its age there.
   *
   * Only an entry with a `channel` has a button to remove it.
   */
  addEntry(label, colour, channel = null) {
    const onclick = () => this.actions.view.remove(channel);
    const remover = { className: "swatch", ariaLabel: `Remove ${channel}`, title: "Remove" };
    const swatch = channel
      ? createElement("button", { ...remover, onclick }, "×")
      : createSpan("swatch");
    const value = createElement("output", { ariaLive: "off", ariaLabel: label });
    swatch.style.setProperty("--colour", colour);
    const name = createElement("span", { className: "name", title: label }, label);
    this.legend.append(createElement("div", { className: "entry" }, swatch, name, value));
    let longest = 0;
    return (valueText, age) => {
      const text = age ? `${valueText}, ${age}` : valueText;
      setText(value, text);
      value.classList.toggle("aged", Boolean(age));
      // The entry never shrinks, or the legend would jump about as values change.
      longest = Math.max(longest, Math.min(text.length, MAX_RESERVED));
      value.style.minWidth = `${longest}ch`;
    };
  }

  /** Shows a note that says why the plot is empty, if it is. */
  updateNote({ view, traces, catalog, loader }) {
    const refusal = this.names.map((name) => loader.refusalOf(name)).find(Boolean);
    const hint = this.names.map((name) => loader.hintOf(name)).find(Boolean);
    const shows = (name) => traces.get(name)?.within(view.start, view.end).length;
    const extent = catalog.extent(this.names);
    const elsewhere =
      extent && !this.names.some(shows) && (extent.newest < view.start || extent.oldest > view.end);
    const lags =
      view.mode === "live" &&
      this.names.every((name) => catalog.channels.get(name)?.computed) &&
      loader.connection.isRecent(extent?.newest ?? 0n);
    let text = refusal ?? "";
    const isMissing = !this.names.some((name) => catalog.channels.has(name));
    const [gone, fate] = [this.names[0], isMissing && fateText(catalog, this.names[0])];
    if (fate) text = `It was ${fate}.`;
    else if (isMissing) text ||= hint ?? "Waiting for this channel to appear.";
    else if (!extent && this.names.some((name) => catalog.channels.get(name)?.allHidden))
      text ||= "All its samples are hidden.";
    else if (!extent) text ||= "The ring holds no samples of it.";
    else if (elsewhere && lags) text ||= "While live, a computed channel needs a longer window.";
    else if (elsewhere) {
      const [which, time] =
        extent.newest < view.start ? ["last", extent.newest] : ["oldest", extent.oldest];
      text ||= `Its ${which} sample is from ${dateTimeText(time, view.zone, 1e9)}.`;
    } else if (hint && !this.names.some(shows)) text ||= hint;
    setText(this.#noteText, text);
    this.#note.hidden = !text;
    const newName = fate && catalog.fates.get(gone);
    this.#jump.hidden = !newName && (!elsewhere || lags || Boolean(refusal));
    this.#jump.onclick = () =>
      newName ? this.actions.follow(gone, newName) : this.actions.showAll(this.names);
  }
}

/** Says what has become of a channel that is no longer listed, if it ever was. */
export function fateText({ fates }, name) {
  if (!fates.has(name)) return undefined;
  const fate = fates.get(name);
  return fate ? `renamed to ${fate}` : fate === "" ? "dropped" : "removed or renamed";
}
