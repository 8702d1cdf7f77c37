// Decodes blocks and pieces into single samples. They are yielded lazily, as a block can be large.

import { SECOND } from "./times.js";

// For each dtype of numbers: the size of one, and how to read it at an offset.
const NUMBERS = {
  bool: [1, (data, at) => data[at] === 1],
  int8: [1, (data, at) => data.readInt8(at)],
  int16: [2, (data, at) => data.readInt16LE(at)],
  int32: [4, (data, at) => data.readInt32LE(at)],
  int64: [8, (data, at) => data.readBigInt64LE(at)],
  uint8: [1, (data, at) => data.readUInt8(at)],
  uint16: [2, (data, at) => data.readUInt16LE(at)],
  uint32: [4, (data, at) => data.readUInt32LE(at)],
  uint64: [8, (data, at) => data.readBigUInt64LE(at)],
  float16: [2, (data, at) => float16(data.readUInt16LE(at))],
  float32: [4, (data, at) => data.readFloatLE(at)],
  float64: [8, (data, at) => data.readDoubleLE(at)],
  complex64: [8, (data, at) => [data.readFloatLE(at), data.readFloatLE(at + 4)]],
  complex128: [16, (data, at) => [data.readDoubleLE(at), data.readDoubleLE(at + 8)]],
};

/** Yields the samples of a block, frame by frame. `frame` counts from the block's first. */
export function* decodeBlock({ frameCount, tracks }) {
  const frames = Array.from({ length: frameCount }, () => []);
  for (const track of tracks) {
    const times = decodeTimes(track.timing);
    const channels = track.columns.flatMap((column) => decodeColumn(column, times.length));
    const counts = track.sampleCounts && uint32s(track.sampleCounts);
    const holders = track.frames.length ? uint32s(track.frames) : [...frames.keys()];
    let start = 0;
    for (const [index, frame] of holders.entries()) {
      const end = start + (counts ? counts[index] : track.samplesPerFrame);
      frames[frame].push({ times, channels, start, end });
      start = end;
    }
  }
  for (const [frame, parts] of frames.entries()) {
    for (const { times, channels, start, end } of parts) {
      for (const { name, valueAt } of channels) {
        for (let i = start; i < end; i++) yield { frame, name, time: times[i], value: valueAt(i) };
      }
    }
  }
}

export function* decodePiece({ timing, column }) {
  const times = decodeTimes(timing);
  const [{ name, valueAt }] = decodeColumn(column, times.length);
  for (const [i, time] of times.entries()) yield { name, time, value: valueAt(i) };
}

function decodeTimes(segments) {
  const countOf = ({ run, times }) => (run ? Number(run.count) : times.length / 8);
  const all = new BigInt64Array(segments.reduce((sum, segment) => sum + countOf(segment), 0));
  let next = 0;
  for (const { run, times } of segments) {
    if (run) {
      const [anchor, first, count] = [run.anchor, run.first, run.count].map(BigInt);
      const [samples, span] = [BigInt(run.rateNumerator), BigInt(run.rateDenominator) * SECOND];
      for (let i = first; i < first + count; i++) all[next++] = anchor + (i * span) / samples;
    } else {
      for (let at = 0; at < times.length; at += 8) all[next++] = times.readBigInt64LE(at);
    }
  }
  return all;
}

/** Returns, for each channel of a column, its `name` and `valueAt(index)` for `count` samples. */
function decodeColumn({ channels, dtype, shape, data, lengths }, count) {
  if (dtype === "text" || dtype === "blob") {
    const edges = [0];
    for (const length of uint32s(lengths)) edges.push(edges.at(-1) + length);
    const bytesAt = (i) => data.subarray(edges[i], edges[i + 1]);
    const valueAt = dtype === "text" ? (i) => bytesAt(i).toString() : bytesAt;
    return [{ name: channels[0], valueAt }];
  }
  const [size, read] = NUMBERS[dtype];
  // Row-major: each axis multiplies the index so far by its length, and adds its own.
  const nested = (index, axis) =>
    axis === shape.length
      ? read(data, index * size)
      : Array.from({ length: shape[axis] }, (_, i) => nested(index * shape[axis] + i, axis + 1));
  return channels.map((name, channel) => ({
    name,
    valueAt: (i) => nested(channel * count + i, 0),
  }));
}

const uint32s = (bytes) =>
  Array.from({ length: bytes.length / 4 }, (_, i) => bytes.readUInt32LE(4 * i));

function float16(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}
