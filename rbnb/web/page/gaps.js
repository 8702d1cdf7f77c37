// Where samples are missing.
//
// Of samples in runs, the server says so. Between buckets of a run, one missing sample is a gap.
// With explicit times nothing says what is missing, so it takes four times the usual step, which
// readings at random times exceed once in 250.

import { SECOND } from "./times.js";

const MAX_STEPS_JUDGED = 100;

/** Sets `broken` on each cell that has a gap before it. Returns the longest step that is none. */
export function markGaps(cells, rate, pixel) {
  const step = (at) => cells[at]?.first - cells[at - 1]?.last;
  const longest = rate
    ? Math.max((1.5 * SECOND) / rate, pixel / 2)
    : Math.max(4 * usualStep(cells, step), 3 * pixel);
  // A stretch at a slower pace is no row of gaps.
  const isRegular = (at) =>
    cells[at].count === 1 &&
    [-2, -1, 1, 2].filter((off) => step(at + off) >= step(at) / 2).length >= 2;
  for (let at = 1; at < cells.length; at++) {
    const cell = cells[at];
    if (cell.gap !== null) cell.broken = cell.gap && step(at) > pixel / 2;
    else cell.broken = step(at) > longest && (Boolean(rate) || !isRegular(at));
  }
  return longest;
}

/** The upper quartile of the steps between samples. Those within a cell count as none. */
function usualStep(cells, step) {
  if (cells.length < 2) return 0;
  const stride = Math.ceil(cells.length / MAX_STEPS_JUDGED);
  const steps = [];
  let within = 0;
  for (let at = 1; at < cells.length; at += stride) {
    steps.push(step(at));
    if (cells[at].last > cells[at].first) within += cells[at].count - 1;
  }
  return steps.sort((a, b) => a - b)[Math.floor(0.75 * (within + steps.length - 1)) - within] ?? 0;
}
