// Formats times, states and the server's messages for the jobs dialog.

import { setText } from "../base/dom.js";
import { clockFields, fractionText, parseTime } from "../base/times.js";

export const asSentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;

/** Formats a time to the second. If it is on the day of `now`, the date is left out. */
export function timeText(iso, zone, now = null) {
  const { date, clock } = clockFields(parseTime(iso), zone);
  return now !== null && date === clockFields(now, zone).date ? clock : `${date} ${clock}`;
}

export function exactTimeText(iso, zone) {
  return timeText(iso, zone) + fractionText(clockFields(parseTime(iso), zone).decimals);
}

export function showState(element, state) {
  setText(element, state);
  if (element.dataset.state !== state) element.dataset.state = state;
  return element;
}
