// How times, states and the server's messages read.

import { write } from "../dom.js";
import { parseTime, reading } from "../times.js";

export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;

/** To the second. On the day of `now`, if that is given, the date is left out. */
export function timeText(iso, zone, now = null) {
  const { date, clock } = reading(parseTime(iso), zone);
  return now !== null && date === reading(now, zone).date ? clock : `${date} ${clock}`;
}

export function exactTimeText(iso, zone) {
  const { decimals } = reading(parseTime(iso), zone);
  return timeText(iso, zone) + `.${decimals}`.replace(/\.0+$|(000)+$/, "");
}

export function showState(element, state) {
  write(element, state);
  if (element.dataset.state !== state) element.dataset.state = state;
  return element;
}
