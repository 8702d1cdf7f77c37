// The base class of the panels for text and blobs: a strip with a mark at each sample's time.

import { between } from "../../base/times.js";
import { refusalText } from "../../data/connection.js";
import { Panel } from "./panel.js";

export class SampleStrip extends Panel {
  count = 0; // of samples in the window
  #set;
  #wanted = null;
  #done = null; // the key of the last look-up
  #busy = false;

  constructor(kind, channel, actions, colours) {
    super(kind, [channel], actions);
    const { name } = channel;
    const [colour, x] = [colours.of(name), { field: "x" }];
    this.figure.plot.setv({ min_border_top: 2, min_border_bottom: 2 });
    this.figure.addGrid();
    this.#set = this.figure.addGlyph(
      new Bokeh.Segment({ x0: x, x1: x, y0: 0, y1: 1, line_color: colour, line_width: 2 }),
      ["x"],
    );
    this.show = this.addEntry(name, colour, name);
  }

  draw({ view, traces }) {
    const trace = traces.get(this.names[0]);
    const cells = trace?.within(view.start, view.end) ?? [];
    const shift = trace ? between(view.start, trace.origin) : 0;
    this.#set({ x: cells.map((cell) => Math.max((shift + cell.first) / view.span, 0)) });
    this.count = cells.reduce((sum, cell) => sum + cell.count, 0);
  }

  /**
   * Runs `work`, which makes a request, unless it was last run for this key.
   *
   * One runs at a time, and of the calls that come meanwhile only the last is run, so a moving
   * cursor piles up no requests. `refused` gets the message of a refusal.
   */
  async lookUp(key, work, refused) {
    this.#wanted = { key, work, refused };
    if (this.#busy) return;
    this.#busy = true;
    while (this.#done !== this.#wanted.key) {
      const wanted = this.#wanted;
      try {
        await wanted.work();
      } catch (error) {
        wanted.refused(refusalText(error));
      }
      this.#done = wanted.key;
    }
    this.#busy = false;
  }
}
