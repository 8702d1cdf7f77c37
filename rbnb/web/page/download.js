// The visible window as files, which the browser streams to disk.

import { make } from "./dom.js";
import { Refusal } from "./link.js";
import { complain } from "./notice.js";
import { after, iso } from "./times.js";

export async function download(link, view, catalog, format) {
  const window = { start: iso(view.start), end: iso(after(view.end)), format };
  // A trial, since a browser does not show why a download is refused.
  const read = async (response) => {
    await response.body.cancel();
    return response.headers.get("Rbnb-Truncated") === "true";
  };
  for (const channel of filesOf(view, catalog, format)) {
    try {
      if (await link.fetch("api/data", { channel, ...window }, { read })) {
        complain("Part of this window has expired. The download has what the ring still holds.");
      }
      make("a", {
        href: await link.ticketed("api/data", { channel, ...window }),
        download: "",
      }).click();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      complain(`Cannot download this: ${error.message}.`);
    }
  }
}

/** The channels of each file. */
function filesOf(view, catalog, format) {
  const known = (names) => names.filter((name) => catalog.channels.has(name));
  // These need channels of the same times, which those of different plots seldom are.
  if (format === "npy" || format === "wav") return [known(view.selectedPlot)];
  // In one table, a waterfall would add hundreds of empty cells to each row of the others.
  const isWide = (name) => catalog.channels.get(name).kind === "waterfall";
  const names = known(view.channels);
  const files = [
    names.filter((name) => !isWide(name)),
    ...names.filter(isWide).map((name) => [name]),
  ];
  return files.filter((file) => file.length);
}
