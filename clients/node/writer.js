// Writes one source, so that each frame is stored once.
//
// Every frame is one append, which is kept until its ack. Each new call opens the same session and
// sends all that are kept, with their old numbers. The server skips those that it already has.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { RETRY_MS, isRetryable } from "./connection.js";
import { encodeTrack } from "./encode.js";

const FRAME_BYTES = 64 * 2 ** 20;
const QUEUE_BYTES = 64 * 2 ** 20;
const TRACK_BYTES = 1024; // roughly what a track takes in memory beside its samples
const HEARTBEAT_MS = 3_000;

export class Writer {
  #connection;
  #open;
  #channels;
  #warn;
  #queue = []; // the appends that have no ack, oldest first
  #queueBytes = 0;
  #sequence = 0;
  #call;
  #opened = false; // whether #call takes appends
  #described = false; // whether #call has had the channels' metadata
  #waiting = false;
  #closing = false;
  #closeTimer;
  #failure;
  #waiters = [];
  #finished;

  /** `channels` and `limits` are as in the proto: [{ name, unit }] and { archive, maxBytes }. */
  constructor(connection, source, { channels = [], limits, warn = console.error } = {}) {
    this.#connection = connection;
    this.#open = { source, session: randomUUID(), limits };
    this.#channels = channels;
    this.#warn = warn;
    this.#finished = this.#runCalls();
  }

  /** Queue a frame, { name: samples } as for `encodeTrack`. This waits while the queue is full. */
  async write(frame) {
    if (this.#failure) throw this.#failure;
    if (this.#closing) throw new Error("the writer is closed");
    const tracks = Object.entries(frame).map(([name, samples]) => encodeTrack(name, samples));
    if (tracks.length === 0) throw new Error("a frame needs a channel");
    const size = tracks.reduce((sum, track) => sum + sizeOf(track), 0);
    // Refuse it here: the server's refusal has the same status as a full disk, so it would be
    // resent for ever.
    if (size > FRAME_BYTES) throw new Error(`a frame of ${size} bytes is over the 64 MiB limit`);

    const append = { sequence: this.#sequence++, block: { frameCount: 1, tracks } };
    this.#queue.push({ append, size });
    this.#queueBytes += size;
    if (this.#opened) this.#send(append);
    await this.#until(() => this.#queueBytes <= QUEUE_BYTES);
  }

  /** Wait until every frame so far is stored. */
  async sync() {
    const goal = this.#sequence;
    await this.#until(() => this.#sequence - this.#queue.length >= goal);
  }

  /** Store what is queued and free the ring. This gives up after `seconds` without an ack. */
  async close(seconds = 30) {
    if (!this.#closing) {
      this.#closing = true;
      this.#closeTimer = setTimeout(() => this.#giveUp(seconds), seconds * 1000);
      if (this.#opened) this.#call.end({ close: {} });
    }
    await this.#finished;
    clearTimeout(this.#closeTimer);
    if (this.#failure) throw this.#failure;
  }

  async #runCalls() {
    while (!this.#failure) {
      try {
        await this.#runCall();
      } catch (error) {
        if (!isRetryable(error)) return this.#fail(error.details ?? error.message);
        if (!this.#waiting && !this.#failure) this.#warn(`waiting to store: ${error.details}`);
        this.#waiting = true;
      }
      // If `close` did not get through, the lease runs out by itself.
      if (this.#closing && this.#queue.length === 0) return;
      await sleep(RETRY_MS);
    }
  }

  async #runCall() {
    const call = (this.#call = this.#connection.call("Write"));
    call.write({ open: this.#open });
    const beat = () => this.#opened && !this.#closing && call.write({});
    const heartbeat = setInterval(beat, HEARTBEAT_MS);
    try {
      for await (const { opened, ack } of call) {
        if (opened) this.#onOpened(opened);
        if (ack) this.#onAck();
      }
    } finally {
      clearInterval(heartbeat);
      this.#opened = this.#described = false;
      call.cancel();
    }
  }

  #onOpened({ ringId, warnings }) {
    if (!this.#open.ringId) warnings.forEach((warning) => this.#warn(warning));
    else if (ringId !== this.#open.ringId) {
      this.#warn(`the ring of '${this.#open.source}' was replaced: earlier frames may be gone`);
    }
    this.#open.ringId = ringId;
    this.#opened = true;
    for (const { append } of this.#queue) this.#send(append);
    if (this.#closing) this.#call.end({ close: {} });
  }

  #send(append) {
    // Send the channels' metadata once in each call, because the ring may be a new one.
    this.#call.write({ append: { ...append, channels: this.#described ? [] : this.#channels } });
    this.#described = true;
  }

  #onAck() {
    this.#queueBytes -= this.#queue.shift().size;
    if (this.#waiting) this.#warn("storing again");
    this.#waiting = false;
    this.#closeTimer?.refresh();
    this.#wake();
  }

  #giveUp(seconds) {
    if (this.#queue.length > 0) this.#fail(`the server has stored nothing for ${seconds} s`);
    this.#call.cancel();
  }

  #fail(cause) {
    const { length } = this.#queue;
    const rest = length > 0 ? `; no ack for the last ${length} of ${this.#sequence} frames` : "";
    this.#failure ??= new Error(cause + rest);
    this.#wake();
  }

  async #until(condition) {
    while (!condition()) {
      if (this.#failure) throw this.#failure;
      await new Promise((resolve) => this.#waiters.push(resolve));
    }
  }

  #wake() {
    for (const resolve of this.#waiters.splice(0)) resolve();
  }
}

function sizeOf({ timing: [{ times }], columns: [{ data, lengths }] }) {
  return TRACK_BYTES + data.length + (times?.length ?? 0) + (lengths?.length ?? 0);
}
