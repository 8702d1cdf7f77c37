// The sidebar: a searchable tree of the sources and plugins, their channels and latest values.

import { byId, createElement, createSpan, setChildren, setText } from "../base/dom.js";
import { counted, digitsFor, rounded, sizeText, withUnit } from "../base/numbers.js";
import { SECOND, between, iso, lengthText } from "../base/times.js";
import { sourceOf } from "../data/catalog.js";
import { BLANK } from "../data/computed_catalog.js";
import { Refusal } from "../data/connection.js";

const MAX_ROWS = 1000;
const MAX_ROWS_OF_ONE = 200;
const MAX_NUMBERS_SHOWN = 3;
const MAX_VALUES_FETCHED = 50;

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const elementOf = ({ element }) => element;
const joined = (separator, ...texts) => texts.filter(Boolean).join(separator);
const folded = (text) => text.normalize().toLowerCase();

/** Keeps a branch for each source and plugin, and a row for each channel of an open branch. */
export class ChannelTree {
  #branches = new Map();
  #rows = new Map();
  #opened = new Map(); // the branches that the user has opened or closed
  #fetching = false;
  #stale = false;

  constructor(actions, colours, computed) {
    const { connection, view, catalog } = actions;
    Object.assign(this, { connection, view, catalog, actions, colours, computed });
    catalog.addEventListener("change", () => this.update());
    // Update once, however many channels have changed.
    computed.addEventListener("change", () => {
      if (!this.#stale) queueMicrotask(() => this.#stale && this.update());
      this.#stale = true;
    });
    // Fetch the values when the sidebar is shown again, since they have grown old.
    new ResizeObserver(() => this.#fetchValues()).observe(byId("side"));
    byId("side").onscrollend = () => this.#fetchValues();
    byId("search").oninput = () => {
      if (!catalog.needsAll) catalog.refreshNow();
      catalog.needsAll = this.#words.length > 0;
      computed.typed = byId("search").value.trim().normalize();
      this.update();
    };
    byId("side").onkeydown = (event) => this.#moveFocus(event);
  }

  get openSources() {
    return [...this.#branches].filter(([, branch]) => branch.element.open).map(([name]) => name);
  }

  get #words() {
    return folded(byId("search").value).split(/\s+/).filter(Boolean);
  }

  /** Marks the channels that are plotted. */
  #markPlotted() {
    const shown = new Set(this.view.channels);
    const joinable = this.catalog.channels.get(this.view.selected)?.kind === "lines";
    const plot = this.view.selectedPlot;
    for (const [name, row] of this.#rows) {
      row.pick.ariaPressed = `${shown.has(name)}`;
      row.swatch.style.setProperty("--colour", this.colours.of(name));
      row.join.disabled = !joinable || row.channel.kind !== "lines" || plot.includes(name);
    }
  }

  update() {
    const { catalog, computed } = this;
    if (!catalog.sources) return;
    this.#stale = false;
    const [words, plugins] = [this.#words, [...catalog.plugins.values()]];
    const suggestions = plugins.flatMap((plugin) => computed.suggestionsOf(plugin));
    const found = Map.groupBy(
      [...catalog.channels.values(), ...suggestions].filter(({ name, unit, description }) => {
        const text = words.length ? folded(`${name} ${unit ?? ""} ${description ?? ""}`) : "";
        return words.every((word) => text.includes(word));
      }),
      (channel) => sourceOf(channel.name),
    );
    const rank = ({ name, computes }) => (name.startsWith("_") ? 2 : computes ? 1 : 0);
    const sources = [
      ...catalog.sources.values(),
      ...plugins.map((plugin) => ({ ...plugin, name: plugin.context })),
    ]
      .filter((source) => !words.length || found.has(source.name))
      .sort((a, b) => rank(a) - rank(b) || byName(a.name, b.name));
    const [branches, rows] = [new Map(), new Map()];
    for (const source of sources.slice(0, MAX_ROWS)) {
      const branch = this.#branch(source, words.length > 0);
      const channels = branch.element.open
        ? (found.get(source.name) ?? []).sort((a, b) => byName(a.name, b.name))
        : [];
      const listed = channels.slice(0, Math.min(MAX_ROWS_OF_ONE, MAX_ROWS - rows.size));
      const idle = source.computes && !channels.length ? "Plot a channel to apply this to it." : "";
      setText(branch.more, idle || moreText(channels.length - listed.length));
      const own = listed.map((channel) => this.#row(channel));
      for (const row of own) rows.set(row.channel.name, row);
      setChildren(branch.list, own.map(elementOf));
      branches.set(source.name, branch);
    }
    [this.#branches, this.#rows] = [branches, rows];
    setChildren(byId("tree"), [...branches.values()].map(elementOf));
    const nothing = words.length && !sources.length ? this.#whyNothing() : "";
    setText(byId("more"), nothing || moreText(sources.length - MAX_ROWS));
    this.#markPlotted();
    this.#fetchValues();
  }

  #whyNothing() {
    const { computed } = this;
    if (computed.isPending(computed.typed)) return "Waiting for its plugin…";
    return computed.refusalOf(computed.typed) ?? "No channel matches.";
  }

  /** Creates or updates the branch of a source or a plugin. */
  #branch(source, searching) {
    const { name } = source;
    let branch = this.#branches.get(name);
    if (!branch) {
      const [extent, list, more] = ["small", "ul", "p"].map((tag) => createElement(tag));
      const summary = createElement("summary", {}, extent, name);
      const element = createElement("details", {}, summary, list, more);
      branch = { extent, list, more, summary, element };
      summary.onclick = (event) => {
        event.preventDefault();
        this.#opened.set(name, !branch.element.open);
        this.catalog.refreshNow();
        this.update();
      };
    }
    const inUse = this.view.channels.some((channel) => sourceOf(channel) === name);
    const openByDefault = this.catalog.small && !name.startsWith("_") && !source.computes;
    branch.element.open = searching || (this.#opened.get(name) ?? (inUse || openByDefault));
    const { title, extent } = source.computes ? pluginTexts(source) : sourceTexts(source);
    const connected = Boolean(source.computes) || source.writer !== null;
    branch.summary.classList.toggle("connected", connected && !this.connection.lost);
    branch.summary.title = title;
    setText(branch.extent, extent);
    return branch;
  }

  #row(channel) {
    const row = this.#rows.get(channel.name) ?? this.#newRow(channel.name);
    const type = `${channel.dtype ?? "no type yet"}${channel.shape?.length ? `[${channel.shape}]` : ""}`;
    const rate = rateText(channel.rate);
    row.channel = channel;
    row.value.classList.toggle("numbers", channel.kind === "lines");
    if (channel.computed) {
      row.pick.title = joined("\n", channel.name, channel.description);
      setText(row.extent, channel.dtype ? joined(" · ", type, rate) : "");
      setText(row.value, channel.unit ?? "");
      return row;
    }
    const held = `${counted(channel.samples, "sample")} of ${type}${extentText(channel)}`;
    row.pick.title = joined("\n", channel.name, channel.description, held);
    const none = channel.allHidden ? "all hidden" : "no samples";
    setText(row.extent, channel.samples ? joined(" · ", heldText(channel), rate) : none);
    setText(row.age, channel.samples ? ageText(between(channel.newest, this.connection.now)) : "");
    if (!channel.samples) setText(row.value, channel.unit ?? "");
    else if (channel.kind === "picture") setText(row.value, channel.mime ?? "blob");
    else if (channel.numbers > MAX_NUMBERS_SHOWN)
      setText(row.value, withUnit(`[${channel.shape.join(" × ")}]`, channel.unit));
    return row;
  }

  #newRow(name) {
    const [swatch, value] = [createSpan("swatch"), createSpan("value")];
    const extent = createElement("small", { className: "extent" });
    const age = createElement("small", { className: "age" });
    const pick = createElement("button", { className: "pick", ariaLabel: name });
    pick.append(swatch, createSpan("name", name.slice(name.indexOf("/") + 1)), value, extent, age);
    const [title, ariaLabel] = ["Add to the selected plot", `Add ${name} to the selected plot`];
    const join = createElement("button", { className: "join", ariaLabel, title }, "+");
    pick.onclick = (event) => {
      if (this.#rows.get(name).channel.incomplete) this.#askForOptions(name);
      else if (event.shiftKey && !join.disabled) this.actions.add(name, this.view.selected);
      else this.actions.toggle(name);
    };
    join.onclick = () => {
      this.actions.add(name, this.view.selected);
      pick.focus();
    };
    return { swatch, value, extent, age, pick, join, element: createElement("li", {}, pick, join) };
  }

  /** Puts a computed channel's name in the search box, with its first blank option selected. */
  #askForOptions(name) {
    const [search, at] = [byId("search"), name.indexOf(`=${BLANK}`) + 1];
    search.value = name;
    search.focus();
    search.setSelectionRange(at, at + BLANK.length);
    search.oninput();
  }

  /** Fetches the latest value for each row on the screen whose channel has changed. */
  async #fetchValues() {
    const isOnScreen = ({ bottom, top, width }) => width && bottom > 0 && top < innerHeight;
    const due = [...this.#rows.values()]
      .filter(({ channel, fetched }) => showsValue(channel) && fetched !== stateOf(channel))
      .filter((row) => isOnScreen(row.element.getBoundingClientRect()))
      .slice(0, MAX_VALUES_FETCHED);
    if (this.#fetching || !due.length) return;
    this.#fetching = true;
    try {
      const channels = due.map((row) => row.channel);
      const query = { channel: channels.map((each) => each.name) };
      const values = Object.assign({}, ...(await this.connection.fetch("api/data", query)));
      due.forEach((row, index) => {
        row.fetched = stateOf(channels[index]);
        const text = valueText(values[row.channel.name]);
        setText(row.value, withUnit(text, unitOfNewest(row.channel)));
      });
    } catch (error) {
      // A refusal means that a channel has gone, which the next listing will show.
      if (!(error instanceof Refusal)) throw error;
    } finally {
      this.#fetching = false;
    }
  }

  #moveFocus(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [...byId("side").querySelectorAll("#search, summary, .pick")];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target.closest("li")?.firstChild ?? event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === stops[0]) {
      byId("side").querySelector(".pick")?.click();
    }
  }
}

const moreText = (count) =>
  count > 0 ? `And ${count.toLocaleString("en")} more: search to find them.` : "";
const showsValue = ({ samples, computed, kind, numbers }) =>
  samples && !computed && kind !== "picture" && numbers <= MAX_NUMBERS_SHOWN;
const unitOfNewest = ({ versions, newest }) => versions.find(({ last }) => newest <= last)?.unit;
const stateOf = (channel) =>
  [channel.epoch, channel.newest, channel.samples, channel.revision, unitOfNewest(channel)].join();
const heldText = ({ oldest, newest }) => lengthText(between(oldest ?? newest, newest), 2);
const extentText = ({ oldest, newest }) =>
  oldest === null ? "" : `\nfrom ${iso(oldest)}\nto ${iso(newest)}`;
const rateText = (rate) =>
  rate && (rate >= 1000 ? `${rounded(rate / 1000, 4)} kHz` : `${rounded(rate, 4)} Hz`);

function sourceTexts(source) {
  const writer = source.writer ? `\nWritten from ${source.writer}` : "";
  return {
    title: `${counted(source.frames, "frame")}${extentText(source)}${writer}`,
    extent: source.frames ? `${heldText(source)} · ${sizeText(source.bytes)}` : "empty",
  };
}

function pluginTexts({ description, options, workers }) {
  const optionText = ([name, option]) => {
    const need = "default" in option ? `by default ${option.default ?? "none"}` : "required";
    return `${name}: ${option.type}, ${need}`;
  };
  return {
    title: joined("\n", description, ...Object.entries(options).map(optionText)),
    extent: `plugin · ${counted(workers.length, "worker")}`,
  };
}

function ageText(age) {
  if (Math.abs(age) < 2 * SECOND) return "now";
  return age > 0 ? `${lengthText(age, 2)} ago` : `in ${lengthText(-age, 2)}`;
}

function valueText(value, inArray = false) {
  if (Array.isArray(value)) return value.map((each) => valueText(each, true)).join(", ");
  if (typeof value !== "number") return value === null ? "NaN" : `${value ?? ""}`.slice(0, 100);
  return rounded(value, inArray ? digitsFor(value, 0.1) : Math.max(digitsFor(value, 0.001), 6));
}
