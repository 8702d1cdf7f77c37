// Downloads the visible window as files, which the browser streams to disk.

import { createElement, showNotice } from "../base/dom.js";
import { after, iso } from "../base/times.js";
import { refusalText } from "../data/connection.js";

export async function download(connection, view, catalog, format) {
  const window = { start: iso(view.start), end: iso(after(view.end)), format };
  // Each request is tried first, since a browser does not show why a download is refused.
  const read = async (response) => {
    await response.body.cancel();
    return response.headers.get("Rbnb-Truncated") === "true";
  };
  for (const channel of filesOf(view, catalog, format)) {
    try {
      if (await connection.fetch("api/data", { channel, ...window }, { read })) {
        showNotice("Part of this window has expired. The download has what the ring still holds.");
      }
      const href = await connection.urlWithTicket("api/data", { channel, ...window });
      createElement("a", { href, download: "" }).click();
    } catch (error) {
      showNotice(`Cannot download this: ${refusalText(error)}.`);
    }
  }
}

/** Returns the channel names for each file to download. */
function filesOf(view, catalog, format) {
  const known = (names) => names.filter((name) => catalog.channels.has(name));
  // These formats need channels with the same times, which different plots seldom have.
  if (format === "npy" || format === "wav") return [known(view.selectedPlot)];
  // In one table, a waterfall would add hundreds of empty cells to each row of the others.
  const isWide = (name) => catalog.channels.get(name).kind === "waterfall";
  const names = known(view.channels);
  const narrow = names.filter((name) => !isWide(name));
  return [narrow, ...names.filter(isWide).map((name) => [name])].filter((file) => file.length);
}
