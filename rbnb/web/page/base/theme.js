// The light or dark theme, and whether the sidebar with the channel tree is shown.

import { byId } from "./dom.js";

export const narrowScreen = matchMedia("(max-width: 720px)"); // as in style.css
const dark = matchMedia("(prefers-color-scheme: dark)");

export const theme = () => document.documentElement.dataset.theme;

/** Toggles the theme. Switching back to the system's theme makes the page follow it again. */
export function switchTheme() {
  if (dark.matches === (theme() === "light")) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme() === "light" ? "dark" : "light");
  applyTheme();
}

export function showSidebar(shown) {
  byId("side").hidden = !shown;
  byId("menu").ariaExpanded = `${shown}`;
}

function applyTheme() {
  const system = dark.matches ? "dark" : "light";
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? system;
}

dark.onchange = applyTheme;
narrowScreen.onchange = () => showSidebar(!narrowScreen.matches);
applyTheme();
showSidebar(!narrowScreen.matches);
