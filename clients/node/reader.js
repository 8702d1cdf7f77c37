// Subscriptions and requests, as streams of samples. Whatever is missing goes to `warn`.

import { setTimeout as sleep } from "node:timers/promises";

import { RETRY_MS, isRetryable } from "./connection.js";
import { decodeBlock, decodePiece } from "./decode.js";

/**
 * Yields every sample once, for ever, and reconnects by itself. `start` is one of the starts of a
 * SubscribeRequest, or empty.
 */
export async function* subscribe(connection, patterns, start = {}, warn = console.error) {
  const units = new Map();
  let cursors; // by source, once the server has said where the stream starts
  let waiting = false;
  for (;;) {
    const call = connection.call("Subscribe");
    // Resume with `after` even with no cursors, or a ring that appeared meanwhile would lose its
    // first frames.
    call.end({ patterns, ...(cursors ? { after: { cursors: [...cursors.values()] } } : start) });
    try {
      for await (const { started, truncated, deliveries } of call) {
        if (waiting) warn("the server answers again");
        waiting = false;
        if (started) cursors = new Map(started.cursors.map((cursor) => [cursor.source, cursor]));
        truncated.forEach((name) => warn(expired(name)));
        for (const delivery of deliveries) {
          reportLoss(delivery, warn);
          yield* samplesOf(delivery, units);
          const { source, ringId, nextFrame } = delivery;
          if (ringId) cursors.set(source, { source, ringId, nextFrame });
          else cursors.delete(source);
        }
      }
    } catch (error) {
      if (!isRetryable(error)) throw error;
      if (!waiting) warn(`waiting for the server: ${error.details}`);
      waiting = true;
    } finally {
      call.cancel();
    }
    await sleep(RETRY_MS);
  }
}

/** Yields the samples of a window, each channel's in order. `window` is as in WindowRequest. */
export async function* request(connection, patterns, window = {}, warn = console.error) {
  const units = new Map();
  const call = connection.call("Request", { patterns, ...window });
  try {
    for await (const { channels, pieces } of call) {
      for (const { channel, truncated } of channels) {
        units.set(channel.name, channel.unit);
        if (truncated) warn(expired(channel.name));
      }
      for (const piece of pieces) {
        for (const { name, time, value } of decodePiece(piece)) {
          yield { channel: name, time, value, unit: units.get(name) };
        }
      }
    }
  } finally {
    call.cancel();
  }
  if (units.size === 0) warn(`no channel matches ${patterns.join(" or ")}`);
}

function* samplesOf({ source, firstFrame, channels, block }, units) {
  for (const { name, unit } of channels) units.set(`${source}/${name}`, unit);
  if (!block) return;
  for (const { frame, name, time, value } of decodeBlock(block)) {
    const channel = `${source}/${name}`;
    yield { channel, time, value, unit: units.get(channel), frame: Number(firstFrame) + frame };
  }
}

function reportLoss({ source, lost, damage, ringChanged }, warn) {
  if (ringChanged) warn(`the ring of '${source}' is gone, with any frames that were not yet read`);
  if (lost !== "0") warn(`lost ${lost} frames of '${source}': ${damage || "the ring overran"}`);
}

const expired = (name) => `the ring has dropped samples of '${name}' that you asked for`;
