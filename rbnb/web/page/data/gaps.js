// Decides where a trace has gaps, across which no line is drawn.
//
// For a channel with a rate, the server reports the gaps. Between the summary buckets of such a
// channel, one missing sample is a gap. With explicit times nothing says what is missing, so the
// steps between samples are judged:
// - If most are of one length, as a logger's are, one missing sample is a gap.
// - Otherwise it takes four times the usual step, which random times exceed once in 250.
// - A bool that is logged on change has no gaps, since its level holds until the next sample.

import { SECOND } from "../base/times.js";

const MAX_STEPS_JUDGED = 100;
const LEAST_STEPS_JUDGED = 4;
const JITTER = 0.1; // of a period
const MAX_ODD_STEPS = 0.2; // the share of steps that may be other than one period
const MAX_ECHOES = 2; // repeats of a change that was sent more than once
const ECHO_SPREAD = 0.1; // how long such repeats may take, as a share of the step beside them

export const isSample = (cell) => cell.first === cell.last;

/** Whether these cells are those of a bool whose samples mostly differ from the ones before. */
export function isLoggedOnChange(cells, rate) {
  if (rate || !cells[0]?.level) return false;
  let [steps, repeats] = [-1, 0];
  for (const { from, to, count, again } of levelsOf(cells)) {
    const [first, last] = [cells[from].first, cells[to].last];
    const beside = Math.max(first - cells[from - 1]?.last || 0, cells[to + 1]?.first - last || 0);
    const echoes = again <= MAX_ECHOES && last - first <= ECHO_SPREAD * beside ? again : 0;
    steps += count - echoes;
    repeats += again - echoes;
  }
  return repeats <= steps / 2;
}

/** Splits the cells at each change of level, and counts the repeated samples in each part. */
function levelsOf(cells) {
  const levels = [];
  cells.forEach(({ count, min, max }, at) => {
    const isAlways = (values) =>
      values?.every((each, lane) => each === min[lane] && each === max[lane]);
    const goesOn = Boolean(isAlways(cells[at - 1]?.level));
    if (!goesOn) levels.push({ from: at, to: at, count: 0, again: 0 });
    const level = levels.at(-1);
    level.to = at;
    level.count += count;
    if (isAlways(max)) level.again += count - 1 + goesOn;
  });
  return levels;
}

/** Sets `gapBefore` on each cell that follows a gap. Returns the longest step that is no gap. */
export function markGaps(cells, rate, pixel) {
  const step = (at) => cells[at]?.first - cells[at - 1]?.last;
  const period = rate ? SECOND / rate : periodOf(cells, step);
  const longest = period
    ? Math.max(1.5 * period, pixel / 2)
    : Math.max(4 * usualStep(cells, step), 3 * pixel);
  const isExcused = period ? (at) => keepsRate(step, at, period) : (at) => isAmongLong(step, at);
  for (let at = 1; at < cells.length; at++) {
    const cell = cells[at];
    if (cell.gap !== null) cell.gapBefore = cell.gap && step(at) > pixel / 2;
    else cell.gapBefore = step(at) > longest && !(!rate && cell.count === 1 && isExcused(at));
  }
  return longest;
}

/** Whether a long step merely ends at a late sample, or is one of three at a slower rate. */
function keepsRate(step, at, period) {
  if (step(at) + step(at + 1) < 2.5 * period) return true;
  const isAlike = (off) => Math.abs(step(at + off) / step(at) - 1) <= 2 * JITTER;
  return [-2, -1, 0].some((first) => [first, first + 1, first + 2].every(isAlike));
}

/** Whether the steps nearby are long too, which means a slower rate and not a row of gaps. */
function isAmongLong(step, at) {
  return [-2, -1, 1, 2].filter((off) => step(at + off) >= step(at) / 2).length >= 2;
}

/** Returns the length that most steps between samples have, or 0 if there is none. */
function periodOf(cells, step) {
  const all = [];
  for (let at = 1; at < cells.length; at++)
    if (isSample(cells[at - 1]) && isSample(cells[at]) && step(at) > 0) all.push(step(at));
  if (all.length < Math.max(LEAST_STEPS_JUDGED, cells.length / 4)) return 0;
  const steps = new Float64Array(all).sort();
  const period = steps[Math.floor(steps.length / 2)];
  const odd = all.filter((each) => Math.abs(each / period - 1) > JITTER).length;
  // Close up there are few steps, and the gap that is looked at must not outweigh them.
  return odd <= Math.max(1, MAX_ODD_STEPS * all.length) ? period : 0;
}

/** Returns the upper quartile of the steps between samples. Steps within a cell count as 0. */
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
