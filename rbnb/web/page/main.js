// The page: its parts, and the loop that brings them in step with the view.

import { makeActions, narrow } from "./actions.js";
import { Catalog, sourceOf } from "./catalog.js";
import { Controls } from "./controls.js";
import { byId, write } from "./dom.js";
import { Feed } from "./feed.js";
import { listenForGestures } from "./gestures.js";
import { Link } from "./link.js";
import { Motion } from "./motion.js";
import { Stack } from "./stack.js";
import { Tree } from "./tree.js";
import { MAX_CHANNELS, View } from "./view.js";

const ADDRESS_PERIOD_MS = 350; // browsers limit how often it may change

const link = new Link();
const view = new View();
const catalog = new Catalog(link);
const actions = makeActions(link, view, catalog, (time) => motion.isRecent(time));
const feed = new Feed(link, view, catalog, actions.complain);
const motion = new Motion(link, view, catalog, feed);
const stack = new Stack(view, catalog, feed, actions);
const tree = new Tree(link, view, catalog, stack.actions);
const controls = new Controls(view, catalog, stack, actions);
const last = { address: "", addressed: 0, marked: "" };

function openAddress() {
  const odd = view.open(location.hash);
  if (odd.length) actions.complain(`The address has parts that make no sense: ${odd.join(", ")}`);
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
  if (narrow.matches) actions.showSide(!view.plots.length && !isEmpty());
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
  motion.advance(now);
  stack.update();
  feed.update(stack.pixels);
  controls.update();
  const marks = JSON.stringify([view.plots, view.selected, document.documentElement.dataset.theme]);
  if (marks !== last.marked) {
    last.marked = marks;
    tree.mark();
    document.title = view.plots.length ? `${view.channels.join(", ")} – rbnb` : "rbnb";
  }
  if (now - last.addressed >= ADDRESS_PERIOD_MS && view.address !== last.address) {
    [last.address, last.addressed] = [view.address, now];
    history.replaceState(null, "", view.address);
  }
}

actions.showSide(!narrow.matches);
narrow.onchange = () => actions.showSide(!narrow.matches);
addEventListener("hashchange", openAddress);
openAddress();
listenForGestures(view, stack);
catalog.wanted = () => [...tree.openSources, ...view.channels.map(sourceOf)];
catalog.addEventListener("change", suggest, { once: true });
catalog.run(actions.complain);
explainFirstData();
requestAnimationFrame(frame);
