// From a job to the plots of its window.

import { Refusal } from "../link.js";
import { narrow, showSide } from "../looks.js";
import { complain } from "../notice.js";
import { SECOND, between, parseTime } from "../times.js";
import { MAX_CHANNELS, isChannelName } from "../view.js";

const isExact = (text) => isChannelName(text) && !text.split("/").includes("...");

export async function plotWindow(job, link, view, catalog) {
  const pattern = job.channels.filter((each) => !isExact(each));
  const found = pattern.length ? await link.fetch("api/channels", { pattern }, { once: true }) : [];
  const names = [...new Set([...job.channels.filter(isExact), ...found.map(({ name }) => name)])];
  if (!names.length) throw new Refusal(`no channel matches ${pattern.join(", ")}`);
  if (view.job !== job.id) return;
  if (names.length > MAX_CHANNELS) complain(`These are the first ${MAX_CHANNELS} of its channels.`);

  // So that the browser's Back returns to the job, and to the plots that these replace.
  history.replaceState(null, "", view.address);
  view.jobs = view.job = null;
  view.plots = names.slice(0, MAX_CHANNELS).map((name) => [name]);
  const [start, end] = [parseTime(job.start), parseTime(job.end)];
  if (start < end) view.show(start, between(start, end));
  else view.showAround(start, SECOND);
  history.pushState(null, "", view.address);
  catalog.hurry();
  if (narrow.matches) showSide(false);
}
