// Elements. Users' text enters the page only here, and only as text.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves an element alone if it has this text, since any change costs a layout. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Moves only what is out of place, so that focus and scrolling survive. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

const kept = new WeakMap();

/** Gives the parent a child for each item, and returns them. A key that stays keeps its child. */
export function list(parent, items, build, keyOf = JSON.stringify) {
  const [old, children] = [kept.get(parent), new Map()];
  for (const item of items) {
    let key = `${keyOf(item)}`;
    while (children.has(key)) key += "'";
    children.set(key, old?.get(key) ?? build(item));
  }
  kept.set(parent, children);
  arrange(parent, [...children.values()]);
  return [...children.values()];
}

export function styled(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}
