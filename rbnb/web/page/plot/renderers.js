// Two fast BokehJS renderers, for the grid and the bands that are painted at each animation frame.
//
// Bokeh's own Grid and Patch look much the same, but restyle their elements and index every vertex
// each time.

import { clamp } from "../base/numbers.js";

const { Renderer, RendererView } = Bokeh.require("models/renderers/renderer");

class PixelView extends RendererView {
  /** Calls the model's `draw` in device pixels, where thin lines are sharpest and quickest. */
  paint(ctx) {
    const { x_scale: xScale, y_scale: yScale } = this.coordinates;
    const ratio = this.layer.pixel_ratio;
    const { left, right, top, bottom } = this.plot_view.frame.bbox;
    const [xOf, yOf] = [xScale.s_compute, yScale.s_compute];
    const toX = (place) => xOf(place) * ratio;
    const toY = (value) => clamp(yOf(value), top - 2, bottom + 2) * ratio;
    ctx.resetTransform();
    ctx.fillStyle = ctx.strokeStyle = this.model.colour;
    const edges = [left, right, top, bottom].map((edge) => edge * ratio);
    this.model.draw(ctx, { toX, toY, ratio, edges });
    this.mark_finished();
  }
}

class CanvasRenderer extends Renderer {
  static {
    this.prototype.default_view = PixelView;
  }

  constructor(level, colour) {
    super({ level });
    this.colour = colour;
  }
}

export class Grid extends CanvasRenderer {
  static __name__ = "RbnbGrid";
  places = [];
  values = () => [];

  constructor(colour) {
    super("underlay", colour);
  }

  draw(ctx, { toX, toY, ratio, edges: [left, right, top, bottom] }) {
    const thickness = Math.max(Math.floor(ratio), 1);
    for (const place of this.places)
      ctx.fillRect(Math.round(toX(place)), top, thickness, bottom - top);
    for (const value of this.values())
      ctx.fillRect(left, Math.round(toY(value)), right - left, thickness);
  }
}

/**
 * The area between a lane's minimum and maximum.
 *
 * Each of its `stretches` has `places` in the window, and the `low` and `high` value at each.
 */
export class Band extends CanvasRenderer {
  static __name__ = "RbnbBand";
  stretches = [];
  base = 0; // the value that the axis calls 0

  /** The more `bands` a plot has, the fainter and coarser their fill, so all outlines show. */
  constructor(colour, bands) {
    super("glyph", colour);
    this.opacity = 0.55 / bands ** 0.8;
    this.grain = bands > 2 ? 3 : 1;
  }

  draw(ctx, { toX, toY, ratio }) {
    const yOf = (value) => toY(value - this.base);
    for (const { places, low, high } of this.stretches) {
      const [xs, tops, bottoms] = [places.map(toX), high.map(yOf), low.map(yOf)];
      ctx.globalAlpha = this.opacity;
      this.#fill(ctx, xs, tops, bottoms, ratio);
      ctx.globalAlpha = 1;
      ctx.beginPath();
      for (let at = 0; at < xs.length; at++) ctx.lineTo(xs[at], tops[at]);
      for (let at = xs.length - 1; at >= 0; at--) ctx.lineTo(xs[at], bottoms[at]);
      ctx.closePath();
      ctx.stroke();
    }
  }

  /** Fills the band in steps on whole pixels, which is four times as fast as slanted edges. */
  #fill(ctx, xs, tops, bottoms, ratio) {
    const edge = (at) =>
      Math.round(((xs[at - 1] ?? xs[0] - ratio) + (xs[at] ?? xs.at(-1) + ratio)) / 2);
    const lower = [];
    ctx.beginPath();
    for (let at = 0; at < xs.length; at += this.grain) {
      const end = Math.min(at + this.grain, xs.length);
      let [top, bottom] = [tops[at], bottoms[at]];
      for (let next = at + 1; next < end; next++) {
        top = Math.max(top, tops[next]);
        bottom = Math.min(bottom, bottoms[next]);
      }
      ctx.lineTo(edge(at), Math.round(top - ratio / 2));
      ctx.lineTo(edge(end), Math.round(top - ratio / 2));
      lower.push(edge(at), edge(end), Math.round(Math.max(bottom, top) + ratio / 2));
    }
    for (let at = lower.length - 3; at >= 0; at -= 3) {
      ctx.lineTo(lower[at + 1], lower[at + 2]);
      ctx.lineTo(lower[at], lower[at + 2]);
    }
    ctx.fill();
  }
}
