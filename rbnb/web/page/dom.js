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

export function styled(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}
