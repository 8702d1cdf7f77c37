// A line that tells the user what went wrong, and goes away.

import { byId, write } from "./dom.js";

const SHOWN_MS = 8000;

let fading;

export function complain(text) {
  write(byId("notice"), text);
  byId("notice").hidden = false;
  clearTimeout(fading);
  fading = setTimeout(() => (byId("notice").hidden = true), SHOWN_MS);
}
