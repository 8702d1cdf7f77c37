// Helpers for building and updating elements, and the page's line for error notices.
//
// Users' text enters the page only through these, and only as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const createSpan = (className, ...children) =>
  createElement("span", { className }, ...children);

/** Sets an element's text, unless it has that text already, since any change costs a layout. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives `parent` these children. Only misplaced ones move, so focus and scrolling survive. */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

const kept = new WeakMap();

/**
 * Gives `parent` one child for each item, and returns the children.
 *
 * `build` makes the child of a new item. An item whose key was there before keeps its child.
 */
export function renderList(parent, items, build, keyOf = JSON.stringify) {
  const [old, children] = [kept.get(parent), new Map()];
  for (const item of items) {
    let key = `${keyOf(item)}`;
    while (children.has(key)) key += "'";
    children.set(key, old?.get(key) ?? build(item));
  }
  kept.set(parent, children);
  setChildren(parent, [...children.values()]);
  return [...children.values()];
}

export function cssVariable(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

const NOTICE_MS = 8000;

let noticeTimer;

/** Shows an error message above the plots for a few seconds. */
export function showNotice(text) {
  setText(byId("notice"), text);
  byId("notice").hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").hidden = true), NOTICE_MS);
}
