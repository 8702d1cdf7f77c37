// The mouse and fingers on the plots. Time is shared by panels that Bokeh does not draw, and is
// finer than its numbers, so its own tools are not used.

import { byId } from "./dom.js";
import { clamp } from "./numbers.js";
import { later } from "./times.js";

const LEAST_DRAG_PIXELS = 4;
const WHEEL_PIXELS_TO_DOUBLE = 200;
const PIXELS_PER_LINE = 30;

export function listenForGestures(view, stack, cursor) {
  const plots = byId("plots");
  const pointers = new Map(); // those that are down: where each began, where it is, and the time that it holds
  let kind = null; // "pan" or "select", once they have moved

  const placeOf = (event) => (event.clientX - stack.left) / stack.pixels;
  const isOnFrame = (event) =>
    event.target.closest(".figure") && Math.abs(placeOf(event) - 0.5) <= 0.5;
  const inside = (place) => clamp(place, 0, 1);
  const grip = () => pointers.forEach((pointer) => (pointer.time = view.timeAt(pointer.place)));

  function point(event) {
    const panel = stack.panelOf(event.target);
    const over = panel && { names: panel.names, height: panel.figure.heightOf(event.clientY) };
    cursor.point(isOnFrame(event) ? placeOf(event) : null, over);
  }

  function drag() {
    const [a, b] = pointers.values();
    if (kind === "select") {
      const [from, to] = [a.began, inside(a.place)].sort((x, y) => x - y);
      const style = {
        left: `${stack.inset + from * stack.pixels}px`,
        width: `${(to - from) * stack.pixels}px`,
      };
      Object.assign(byId("selection").style, style);
      return;
    }
    const pinched = b && Number(b.time - a.time) / (b.place - a.place);
    const span = pinched > 0 && pinched < Infinity ? pinched : view.span;
    view.show(later(a.time, -a.place * span), span);
  }

  plots.onpointerdown = (event) => {
    if (!isOnFrame(event) || event.button) return;
    pointers.set(event.pointerId, { began: placeOf(event), place: placeOf(event) });
    event.target.setPointerCapture(event.pointerId);
    grip();
  };

  plots.onpointermove = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) return point(event);
    if (!kind && Math.abs(placeOf(event) - pointer.began) * stack.pixels >= LEAST_DRAG_PIXELS) {
      [kind, view.mode] = [event.shiftKey ? "select" : "pan", "paused"];
      cursor.point(null);
      byId("selection").hidden = kind !== "select";
      grip();
    }
    if (!kind) return;
    pointer.place = placeOf(event);
    drag();
  };

  plots.onpointerup = plots.onpointercancel = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointers.delete(event.pointerId)) return;
    const [from, to] = [pointer.began, inside(pointer.place)].sort((x, y) => x - y);
    if (kind === "select" && to > from) view.show(view.timeAt(from), (to - from) * view.span);
    else if (!kind && event.type === "pointerup") point(event);
    grip();
    if (!pointers.size) [kind, byId("selection").hidden] = [null, true];
  };

  plots.onpointerleave = (event) => {
    if (event.pointerType === "mouse") cursor.point(null);
  };

  plots.ondblclick = (event) => {
    if (!isOnFrame(event)) return;
    view.mode = "paused";
    view.zoom(1 / 4, placeOf(event));
  };

  // Beside the frames, the wheel scrolls the stack.
  plots.addEventListener(
    "wheel",
    (event) => {
      if (!isOnFrame(event)) return;
      event.preventDefault();
      const [x, y] = [event.deltaX, event.deltaY].map(
        (delta) => delta * (event.deltaMode ? PIXELS_PER_LINE : 1),
      );
      if (Math.abs(x) > Math.abs(y)) view.pan(x / stack.pixels);
      else view.zoom(2 ** (y / WHEEL_PIXELS_TO_DOUBLE), placeOf(event));
    },
    { passive: false },
  );
}
