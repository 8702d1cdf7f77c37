// A strip with a mark for each sample, above whatever shows samples that are no numbers.

import { between } from "../times.js";
import { Panel } from "./panel.js";

export class Marks extends Panel {
  count = 0; // of samples in the window
  #set;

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
}
