// Push ten frames a second, with a reading, a tone and now and then a note, until Ctrl-C.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

import { connect } from "./connection.js";
import { SECOND, now } from "./times.js";
import { Writer } from "./writer.js";

const USAGE = "usage: node source.js [--server HOST:PORT] [--source NAME] [--frames COUNT]";
const OPTIONS = {
  server: { type: "string" },
  source: { type: "string", default: "node" },
  frames: { type: "string" },
  help: { type: "boolean" },
};

const RATE = 8_000;
const SAMPLES_PER_FRAME = 800;
const CHANNELS = [
  { name: "temperature", unit: "°C" },
  { name: "tone", unit: "V" },
  { name: "note", description: "What the operator wrote" },
];

/** Put your instrument here. */
async function measure(step, anchor) {
  const first = step * SAMPLES_PER_FRAME;
  const due = anchor + (BigInt(first + SAMPLES_PER_FRAME) * SECOND) / BigInt(RATE);
  await sleep(Math.max(0, Number(due - now()) / 1e6));

  const wave = (_, i) => Math.sin((2 * Math.PI * 440 * (first + i)) / RATE);
  const tone = Float32Array.from({ length: SAMPLES_PER_FRAME }, wave);
  const times = [now()];
  return {
    temperature: { times, values: [20 + 2 * Math.sin(step / 20)] },
    tone: { run: { anchor, rate: [RATE, 1], first }, values: tone },
    ...(step % 10 === 0 && { note: { times, values: [`second ${step / 10}`] } }),
  };
}

async function main() {
  const { server, source, frames, help } = parseArgs({ options: OPTIONS }).values;
  if (help) return console.log(USAGE);
  if (!/^\d+$/.test(frames ?? 0)) throw new Error(`--frames takes a count, not '${frames}'`);

  const connection = connect(server);
  const writer = new Writer(connection, source, { channels: CHANNELS });
  let stopped = false;
  const stop = new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, resolve);
  }).then(() => (stopped = true));

  let count = 0;
  async function produce() {
    const anchor = now();
    while (count < Number(frames ?? Infinity)) {
      const frame = await measure(count, anchor);
      if (stopped) return;
      count += 1;
      await writer.write(frame);
    }
  }
  try {
    await Promise.race([produce(), stop]); // a signal must also end the wait on a full queue
  } finally {
    await writer.close().finally(connection.close);
  }
  console.log(`Stored ${count} frames in '${source}'.`);
}

main().catch((error) => {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
});
