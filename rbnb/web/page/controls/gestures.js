// Pans, zooms and moves the cursor in response to the mouse and to touch on the plots.
//
// Bokeh's own tools are not used: the time axis is shared with panels that Bokeh does not draw, and
// its nanoseconds are finer than Bokeh's numbers.

import { byId } from "../base/dom.js";
import { clamp } from "../base/numbers.js";
import { later } from "../base/times.js";

const LEAST_DRAG_PIXELS = 4;
const WHEEL_PIXELS_TO_DOUBLE = 200;
const PIXELS_PER_LINE = 30;

export function listenForGestures(view, plotArea, cursor) {
  const plots = byId("plots");
  // The pointers that are down: where each began, where it is, and the time under it.
  const pointers = new Map();
  let kind = null; // "pan" or "select", once they have moved

  const placeOf = (event) => (event.clientX - plotArea.left) / plotArea.pixels;
  const isOnFrame = (event) =>
    event.target.closest(".figure") && Math.abs(placeOf(event) - 0.5) <= 0.5;
  const inside = (place) => clamp(place, 0, 1);
  const anchorPointers = () =>
    pointers.forEach((pointer) => (pointer.time = view.timeAt(pointer.place)));

  function point(event) {
    const panel = plotArea.panelOf(event.target);
    const over = panel && { names: panel.names, height: panel.figure.heightOf(event.clientY) };
    cursor.point(isOnFrame(event) ? placeOf(event) : null, over);
  }

  function drag() {
    const [a, b] = pointers.values();
    if (kind === "select") {
      const [from, to] = [a.began, inside(a.place)].sort((x, y) => x - y);
      const { style } = byId("selection");
      style.left = `${plotArea.inset + from * plotArea.pixels}px`;
      style.width = `${(to - from) * plotArea.pixels}px`;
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
    anchorPointers();
  };

  plots.onpointermove = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) return point(event);
    if (!kind && Math.abs(placeOf(event) - pointer.began) * plotArea.pixels >= LEAST_DRAG_PIXELS) {
      [kind, view.mode] = [event.shiftKey ? "select" : "pan", "paused"];
      cursor.point(null);
      byId("selection").hidden = kind !== "select";
      anchorPointers();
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
    anchorPointers();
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

  // Over a frame, the wheel zooms or pans. Beside the frames, it scrolls as usual.
  function onWheel(event) {
    if (!isOnFrame(event)) return;
    event.preventDefault();
    const unit = event.deltaMode ? PIXELS_PER_LINE : 1;
    const [x, y] = [event.deltaX * unit, event.deltaY * unit];
    if (Math.abs(x) > Math.abs(y)) view.pan(x / plotArea.pixels);
    else view.zoom(2 ** (y / WHEEL_PIXELS_TO_DOUBLE), placeOf(event));
  }
  plots.addEventListener("wheel", onWheel, { passive: false });
}
