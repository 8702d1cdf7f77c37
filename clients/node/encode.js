// Encodes a frame's samples as the tracks of a block.

import { int64 } from "./times.js";

/**
 * One channel's samples in one frame. `values` is a typed array, or an array of numbers or of
 * strings. With it comes either `times`, one for each value, or a `run`: sample `first` and those
 * after it, of samples that began at `anchor` and come `rate[0] / rate[1]` times a second.
 */
export function encodeTrack(name, { values, times, run }) {
  const count = values.length;
  if (count === 0) throw new Error(`'${name}' has no values`);
  if (!run && times?.length !== count) {
    throw new Error(`'${name}' needs a run, or one time for each of its ${count} values`);
  }
  return {
    samplesPerFrame: count,
    timing: [run ? { run: encodeRun(run, count) } : { times: encodeTimes(times) }],
    columns: [{ channels: [name], ...encodeValues(name, values) }],
  };
}

const encodeTimes = (times) => bytesOf(BigInt64Array.from(times, int64));

function encodeRun({ anchor, rate: [numerator, denominator = 1], first = 0 }, count) {
  const whole = (number) => String(BigInt(number)); // throws where protobuf would round
  return {
    anchor: String(int64(anchor)),
    rateNumerator: whole(numerator),
    rateDenominator: whole(denominator),
    first: whole(first),
    count,
  };
}

function encodeValues(name, values) {
  if (ArrayBuffer.isView(values)) {
    const dtype = values[Symbol.toStringTag].replace(/Big|Clamped|Array/g, "").toLowerCase();
    return { dtype, data: bytesOf(values) };
  }
  if (values.every((value) => typeof value === "number")) {
    return { dtype: "float64", data: bytesOf(Float64Array.from(values)) };
  }
  if (values.every((value) => typeof value === "string")) {
    const texts = values.map((value) => Buffer.from(value));
    const lengths = Uint32Array.from(texts, (text) => text.length);
    return { dtype: "text", data: Buffer.concat(texts), lengths: bytesOf(lengths) };
  }
  throw new TypeError(`the values of '${name}' must be all numbers or all strings`);
}

// Copy the bytes, since the caller may refill its array before a resend. The host is little-endian.
const bytesOf = (array) => Buffer.copyBytesFrom(array);
