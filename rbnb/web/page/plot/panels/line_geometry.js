// Turns one lane of a trace into the points that a line panel draws.

import { clamp } from "../../base/numbers.js";
import { between } from "../../base/times.js";
import { isSample } from "../../data/gaps.js";

const DOTS_FROM_PIXELS = 7; // samples that are at least this far apart get dots
const SPECK_PIXELS = 4; // a stretch that is narrower might not show without dots
const OVERHANG = 0.05; // how far lines run beyond the window on each side, as a share of it

const add = (shape, x, y) => shape.x.push(x) && shape.y.push(y);

/**
 * Returns the lane's `band`, `line` and `dots`. In a line, NaN makes a break.
 *
 * `held` is a bool's level after its newest change, and `bounds` are values that the axis must
 * include.
 */
export function shapesOf({ view, traces, catalog, loader, pixel }, name, lane) {
  const stepped = catalog.channels.get(name)?.dtype === "bool";
  const [line, dots, held] = [0, 1, 2].map(() => ({ x: [], y: [] }));
  const shapes = { band: [], line, dots, held, bounds: stepped ? [0, 1] : [] };
  const trace = traces.get(name);
  if (!trace) return shapes;
  const cells = trace.within(view.start, view.end, 1);
  const shift = between(view.start, trace.origin);
  const place = (cell) => (shift + (cell.first + cell.last) / 2) / view.span;
  const inside = (margin) => (cell) => Math.abs(place(cell) - 0.5) <= 0.5 + margin;
  const banded =
    !stepped &&
    cells.reduce((sum, cell) => sum + cell.count, 0) > 1.5 * cells.length &&
    !cells.every(isSample);

  for (const stretch of stretchesOf(cells, lane)) {
    const width = (stretch.at(-1).first - stretch[0].first) / pixel;
    if (width < SPECK_PIXELS) {
      addExtremes(shapes.dots, stretch.filter(inside(0)), place, lane);
    } else if (!banded && width / (stretch.length - 1) >= DOTS_FROM_PIXELS) {
      for (const cell of stretch.filter(inside(0))) {
        if (cell.count === 1 || cell.min[lane] === cell.max[lane])
          add(shapes.dots, place(cell), cell.max[lane]);
      }
    }
    if (!banded) (stepped ? addSteps : addLine)(shapes.line, stretch, place, lane);
    const seen = banded ? stretch.filter(inside(OVERHANG)) : [];
    const [low, high] = [seen.map((cell) => cell.min[lane]), seen.map((cell) => cell.max[lane])];
    if (seen.length) shapes.band.push({ places: seen.map(place), low, high });
  }
  const last = cells.at(-1);
  if (trace.holdsLevel && last && last === trace.cells.at(-1)) {
    const ends = [Math.max(place(last), 0), Math.min(view.placeOf(loader.connection.now), 1)];
    if (ends[0] < ends[1]) for (const x of ends) add(held, x, last.level[lane]);
  }
  return shapes;
}

function addExtremes(dots, cells, place, lane) {
  if (!cells.length) return;
  const low = cells.reduce((a, b) => (b.min[lane] < a.min[lane] ? b : a));
  const high = cells.reduce((a, b) => (b.max[lane] > a.max[lane] ? b : a));
  add(dots, place(high), high.max[lane]);
  if (low.min[lane] !== high.max[lane]) add(dots, place(low), low.min[lane]);
}

function addSteps(line, stretch, place, lane) {
  stretch.forEach((cell, index) => {
    const x = clamp(place(cell), -OVERHANG, 1 + OVERHANG);
    if (index) add(line, x, stretch[index - 1].level[lane]);
    if (cell.min[lane] !== cell.max[lane]) for (const y of [0, 1]) add(line, x, y);
    add(line, x, cell.level[lane]);
  });
  add(line, NaN, NaN);
}

function addLine(line, stretch, place, lane) {
  stretch.forEach((cell, index) => {
    const x = clamp(place(cell), -OVERHANG, 1 + OVERHANG);
    const inner = stretch[x < 0 ? index + 1 : index - 1];
    if (x === place(cell)) {
      add(line, x, cell.max[lane]);
      if (cell.min[lane] !== cell.max[lane]) add(line, x, cell.min[lane]);
    } else if (inner) {
      // Clip the line to a sample far outside the window, or that sample would set the scale.
      const share = (x - place(inner)) / (place(cell) - place(inner));
      add(line, x, inner.max[lane] + share * (cell.max[lane] - inner.max[lane]));
    }
  });
  add(line, NaN, NaN);
}

/** Yields each unbroken run of cells, between gaps and NaN. */
function* stretchesOf(cells, lane) {
  let stretch = [];
  for (const cell of cells) {
    const missing = Number.isNaN(cell.max[lane]);
    if (stretch.length && (missing || cell.gapBefore)) {
      yield stretch;
      stretch = [];
    }
    if (!missing) stretch.push(cell);
  }
  if (stretch.length) yield stretch;
}
