// Subscriptions and requests, as streams of samples. Whatever is missing goes to `warn`.

import { setTimeout as sleep } from "node:timers/promises";

import { RETRY_MS, isRetryable } from "./connection.js";
import { decodeBlock, decodePiece } from "./decode.js";

const [LATE, BACKFILL] = [1, 2]; // the flags of a frame

/**
 * Yields every sample once, for ever, and reconnects by itself. `start` is one of the starts of a
 * SubscribeRequest, or empty. Frames come in order of arrival, so a `late` one goes back in time.
 */
export async function* subscribe(connection, patterns, start = {}, warn = console.error) {
  const known = new Map(); // each channel's description, by full name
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
          yield* samplesOf(delivery, known);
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
  const known = new Map(); // each channel's description, by full name
  const call = connection.call("Request", { patterns, ...window });
  try {
    for await (const { channels, pieces } of call) {
      for (const { channel, truncated } of channels) {
        known.set(channel.name, channel);
        if (truncated) warn(expired(channel.name));
      }
      for (const piece of pieces) {
        for (const { name, time, value } of decodePiece(piece)) {
          yield { channel: name, time, value, unit: unitAt(known.get(name), time) };
        }
      }
    }
  } finally {
    call.cancel();
  }
  if (known.size === 0) warn(`no channel matches ${patterns.join(" or ")}`);
}

function* samplesOf({ source, firstFrame, channels, block }, known) {
  for (const channel of channels) known.set(`${source}/${channel.name}`, channel);
  if (!block) return;
  for (const { frame, name, time, value } of decodeBlock(block)) {
    const channel = `${source}/${name}`;
    const unit = unitAt(known.get(channel), time);
    const sample = { channel, time, value, unit, frame: Number(firstFrame) + frame };
    if (block.flags[frame] & LATE) sample.late = true;
    if (block.flags[frame] & BACKFILL) sample.backfill = true;
    yield sample;
  }
}

/** Returns the unit that a channel has at a time. The last version has no `until`. */
function unitAt({ unit, history }, time) {
  if (history.length === 0) return unit;
  return history.find(({ until }) => until === undefined || time < BigInt(until)).unit;
}

function reportLoss({ source, lost, damage, ringChanged }, warn) {
  if (ringChanged) warn(`the ring of '${source}' is gone, with any frames that were not yet read`);
  if (lost !== "0") warn(`lost ${lost} frames of '${source}': ${damage || "the ring overran"}`);
}

const expired = (name) => `the ring has dropped samples of '${name}' that you asked for`;
