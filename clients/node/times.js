// A time is a BigInt of nanoseconds since the Unix epoch. A Date holds only milliseconds.

export const SECOND = 1_000_000_000n;

const origin = BigInt(Date.now()) * 1_000_000n - process.hrtime.bigint();

/** Returns the clock's time at the start plus the time since, so it never steps back. */
export const now = () => origin + process.hrtime.bigint();

/** Formats a time as in 2025-03-01T12:00:00.000000000Z. */
export function formatTime(time) {
  const fraction = ((time % SECOND) + SECOND) % SECOND; // `%` is negative before 1970
  const whole = new Date(Number((time - fraction) / 1_000_000n)).toISOString().slice(0, 19);
  return `${whole}.${String(fraction).padStart(9, "0")}Z`;
}

export function parseTime(text) {
  const [, whole, fraction = ""] = /^(.{19})(\.\d{1,9})?Z$/.exec(text) ?? [];
  const date = new Date(`${whole}Z`);
  // A Date would take 30 February for a day in March.
  if (date.toJSON() !== `${whole}.000Z`) {
    throw new Error(`'${text}' is not a time such as 2025-03-01T12:00:00.5Z`);
  }
  return int64(BigInt(date.getTime()) * 1_000_000n + parseSeconds(`0${fraction}`));
}

export function parseSeconds(text) {
  const [, whole, fraction = ""] = /^(\d+)(?:\.(\d{1,9}))?$/.exec(text) ?? [];
  if (!whole) throw new Error(`'${text}' is not a number of seconds`);
  return int64(BigInt(whole + fraction.padEnd(9, "0")));
}

/** Returns the value if it fits in 64 bits. Protobuf and typed arrays would silently wrap it. */
export function int64(value) {
  if (typeof value !== "bigint" || BigInt.asIntN(64, value) !== value) {
    throw new RangeError(`${value} is not a BigInt of nanoseconds that fits in 64 bits`);
  }
  return value;
}
