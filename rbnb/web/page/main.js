// The page: its parts, and the loop that brings them in step with the view.

import { Actions } from "./actions.js";
import { Catalog, sourceOf } from "./catalog.js";
import { Colours } from "./colours.js";
import { Computed } from "./computed.js";
import { Controls } from "./controls.js";
import { Cursor } from "./cursor.js";
import { byId, write } from "./dom.js";
import { Feed } from "./feed.js";
import { listenForGestures } from "./gestures.js";
import { Jobs } from "./jobs/dialog.js";
import { Link } from "./link.js";
import { narrow, showSide, theme } from "./looks.js";
import { Motion } from "./motion.js";
import { complain } from "./notice.js";
import { Stack } from "./stack.js";
import { Tree } from "./tree.js";
import { MAX_CHANNELS, View } from "./view.js";

// Browsers limit how often the address may change.
const ADDRESS_PERIOD_MS = { live: 350, paused: 350, playing: 2000 };

const link = new Link();
const view = new View();
const catalog = new Catalog(link);
const computed = new Computed(link, view, catalog);
const feed = new Feed(link, view, catalog, computed);
const motion = new Motion(feed);
const cursor = new Cursor(view, feed);
const colours = new Colours();
const actions = new Actions(link, view, catalog, cursor);
const stack = new Stack(feed, cursor, colours, actions);
const tree = new Tree(actions, colours, computed);
const controls = new Controls(stack, actions);
const jobs = new Jobs(link, view, catalog);
const last = { address: "", addressed: 0, marked: "" };

function openAddress() {
  const odd = view.open(location.hash);
  if (odd.length) complain(`The address has parts that make no sense: ${odd.join(", ")}`);
  last.address = view.address;
  catalog.hurry();
}

/** With no view in the address, channels that ask for it by their attribute `plot` are shown. */
function suggest() {
  const asking = [...catalog.channels.values()].filter(({ attributes }) =>
    Number.isFinite(attributes.plot),
  );
  const plots = Map.groupBy(asking.slice(0, MAX_CHANNELS), (channel) => channel.attributes.plot);
  if (!location.hash) {
    for (const [, channels] of [...plots].sort(([a], [b]) => a - b)) {
      for (const { name } of channels) view.add(name, channels[0].name);
    }
  }
  if (narrow.matches) showSide(!view.plots.length && !isEmpty());
}

const isEmpty = () => [...catalog.sources.keys()].every((name) => name.startsWith("_"));

async function explainFirstData() {
  const { grpc_port: port } = await link.fetch("page/about");
  const secured = sessionStorage.getItem("token") !== null;
  const header = secured ? ` -H "Authorization: Bearer $RBNB_TOKEN"` : "";
  const tls = location.protocol === "https:" ? ", tls=True" : "";
  write(
    byId("by-curl"),
    `curl${header} -d '{"temp": 21.5}' ${new URL("api/data/lab", location.href)}`,
  );
  write(
    byId("by-python"),
    `import rbnb\n\nwith rbnb.Source("lab", "${location.hostname}:${port}"${tls}) as source:\n    source.flush({"temp": 21.5})`,
  );
}

function frame(now) {
  requestAnimationFrame(frame);
  if (!catalog.sources) return;
  byId("empty").hidden = view.plots.length > 0 || !isEmpty();
  byId("unpicked").hidden = view.plots.length > 0 || isEmpty();
  computed.update();
  motion.advance(now);
  stack.update();
  feed.update(stack.pixels);
  controls.update();
  jobs.update();
  // With no link there are no listings, at which the tree would bring its ages up to date.
  const second = link.lost && Math.floor(now / 1000);
  const marks = JSON.stringify([view.plots, view.selected, theme(), second]);
  if (marks !== last.marked) {
    last.marked = marks;
    tree.update();
    document.title = view.plots.length ? `${view.channels.join(", ")} – rbnb` : "rbnb";
  }
  // Written a second time, a pushed address could undo the browser's Back.
  if (view.address === location.hash) last.address = view.address;
  if (now - last.addressed >= ADDRESS_PERIOD_MS[view.mode] && view.address !== last.address) {
    [last.address, last.addressed] = [view.address, now];
    history.replaceState(null, "", view.address);
  }
}

addEventListener("hashchange", openAddress);
openAddress();
listenForGestures(view, stack, cursor);
catalog.wanted = () => [...tree.openSources, ...view.channels.map(sourceOf), ...computed.sources];
catalog.addEventListener("change", suggest, { once: true });
catalog.run();
explainFirstData();
requestAnimationFrame(frame);
