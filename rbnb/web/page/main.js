// The page's entry point: creates its parts, and runs the loop that updates them.
//
// All that the user has chosen is in one `View`. Controls only change the view. At each animation
// frame, every other part compares the view with what it has loaded or drawn, and catches up.
//
// - view/      the view, and the actions and the playback that change it
// - data/      the connection, the catalog of channels, and the loading of samples as traces
// - plot/      the plot area, its panels and its cursor, drawn with BokehJS
// - controls/  the toolbar, the channel tree, gestures and downloads
// - jobs/      the dialog of jobs and agents
// - base/      elements, numbers, times and the theme

import { byId, setText, showNotice } from "./base/dom.js";
import { narrowScreen, showSidebar, theme } from "./base/theme.js";
import { ChannelTree } from "./controls/channel_tree.js";
import { listenForGestures } from "./controls/gestures.js";
import { Toolbar } from "./controls/toolbar.js";
import { Catalog, sourceOf } from "./data/catalog.js";
import { ComputedCatalog } from "./data/computed_catalog.js";
import { Connection } from "./data/connection.js";
import { TraceLoader } from "./data/trace_loader.js";
import { JobsDialog } from "./jobs/dialog.js";
import { Colours } from "./plot/colours.js";
import { Cursor } from "./plot/cursor.js";
import { PlotArea } from "./plot/plot_area.js";
import { Actions } from "./view/actions.js";
import { Playback } from "./view/playback.js";
import { MAX_CHANNELS, View } from "./view/view.js";

// Browsers limit how often the address may change.
const ADDRESS_PERIOD_MS = { live: 350, paused: 350, playing: 2000 };

const connection = new Connection();
const view = new View();
const catalog = new Catalog(connection);
const computed = new ComputedCatalog(connection, view, catalog);
const loader = new TraceLoader(connection, view, catalog, computed);
const playback = new Playback(loader);
const cursor = new Cursor(view, loader);
const colours = new Colours();
const actions = new Actions(connection, view, catalog, cursor);
const plotArea = new PlotArea(loader, cursor, colours, actions);
const tree = new ChannelTree(actions, colours, computed);
const toolbar = new Toolbar(plotArea, actions);
const jobs = new JobsDialog(connection, view, catalog);
const last = { address: "", addressed: 0, treeState: "" };

function openAddress() {
  const invalid = view.open(location.hash);
  if (invalid.length) showNotice(`The address has parts that make no sense: ${invalid.join(", ")}`);
  last.address = view.address;
  catalog.refreshNow();
}

/** With no view in the address, plots the channels that have the attribute `plot`. */
function showDefaultPlots() {
  const isMarked = ({ attributes }) => Number.isFinite(attributes.plot);
  const marked = [...catalog.channels.values()].filter(isMarked);
  const plots = Map.groupBy(marked.slice(0, MAX_CHANNELS), (channel) => channel.attributes.plot);
  if (!location.hash) {
    for (const [, channels] of [...plots].sort(([a], [b]) => a - b)) {
      for (const { name } of channels) view.add(name, channels[0].name);
    }
  }
  if (narrowScreen.matches) showSidebar(!view.plots.length && !isEmpty());
}

const isEmpty = () => [...catalog.sources.keys()].every((name) => name.startsWith("_"));

/** Writes the examples of sending data that a server with no rings shows. */
async function fillWelcomeExamples() {
  const { grpc_port: port } = await connection.fetch("page/about");
  const secured = sessionStorage.getItem("token") !== null;
  const header = secured ? ` -H "Authorization: Bearer $RBNB_TOKEN"` : "";
  const tls = location.protocol === "https:" ? ", tls=True" : "";
  const url = new URL("api/data/lab", location.href);
  setText(byId("by-curl"), `curl${header} -d '{"temp": 21.5}' ${url}`);
  const source = `rbnb.Source("lab", "${location.hostname}:${port}"${tls})`;
  const python = `import rbnb\n\nwith ${source} as source:\n    source.flush({"temp": 21.5})`;
  setText(byId("by-python"), python);
}

function onAnimationFrame(now) {
  requestAnimationFrame(onAnimationFrame);
  if (!catalog.sources) return;
  byId("empty").hidden = view.plots.length > 0 || !isEmpty();
  byId("unpicked").hidden = view.plots.length > 0 || isEmpty();
  computed.update();
  playback.advance(now);
  plotArea.update();
  loader.update(plotArea.pixels);
  toolbar.update();
  jobs.update();
  // The tree updates its ages at each listing. With no connection there are none, so update it each
  // second.
  const second = connection.lost && Math.floor(now / 1000);
  const treeState = JSON.stringify([view.plots, view.selected, theme(), second]);
  if (treeState !== last.treeState) {
    last.treeState = treeState;
    tree.update();
    document.title = view.plots.length ? `${view.channels.join(", ")} – rbnb` : "rbnb";
  }
  // Do not write an address that is there already: that could undo the browser's Back.
  if (view.address === location.hash) last.address = view.address;
  if (now - last.addressed >= ADDRESS_PERIOD_MS[view.mode] && view.address !== last.address) {
    [last.address, last.addressed] = [view.address, now];
    history.replaceState(null, "", view.address);
  }
}

addEventListener("hashchange", openAddress);
openAddress();
listenForGestures(view, plotArea, cursor);
catalog.wanted = () => [...tree.openSources, ...view.channels.map(sourceOf), ...computed.sources];
catalog.plotted = () => view.channels;
catalog.addEventListener("change", showDefaultPlots, { once: true });
catalog.run();
fillWelcomeExamples();
requestAnimationFrame(onAnimationFrame);
