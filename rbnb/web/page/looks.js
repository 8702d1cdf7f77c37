// Light or dark, and whether the tree is beside the plots.

import { byId } from "./dom.js";

export const narrow = matchMedia("(max-width: 720px)"); // as in style.css
const dark = matchMedia("(prefers-color-scheme: dark)");

export const theme = () => document.documentElement.dataset.theme;

/** The system's choice holds again once the user switches back to it. */
export function switchTheme() {
  if (dark.matches === (theme() === "light")) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme() === "light" ? "dark" : "light");
  applyTheme();
}

export function showSide(shown) {
  byId("side").hidden = !shown;
  byId("menu").ariaExpanded = `${shown}`;
}

function applyTheme() {
  const system = dark.matches ? "dark" : "light";
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? system;
}

dark.onchange = applyTheme;
narrow.onchange = () => showSide(!narrow.matches);
applyTheme();
showSide(!narrow.matches);
