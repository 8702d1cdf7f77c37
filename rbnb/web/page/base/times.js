// Calculates with times, and parses and formats them.
//
// A time is a BigInt of nanoseconds since 1970, which a Number could not hold. A length of time is
// a Number of nanoseconds. A zone is "utc" or "local".

export const MILLISECOND = 1e6;
export const SECOND = 1e9;
export const MAX_TIME = 2n ** 63n - 2n;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS = { d: DAY, h: HOUR, min: MINUTE, s: SECOND, ms: MILLISECOND, us: 1e3, ns: 1 };
const TIME =
  /^(?:(\d{4}-\d\d-\d\d)[T ]?)?(?:(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?)? ?(Z|UTC|[+-]\d\d:\d\d)?$/i;

export const later = (time, length) => time + BigInt(Math.round(length));
export const between = (earlier, time) => Number(time - earlier);
export const latest = (a, b) => (a > b ? a : b);
export const earliest = (a, b) => (a < b ? a : b);
export const bounded = (time) => latest(-MAX_TIME, earliest(time, MAX_TIME));
/** Returns the end to request so that `time` is included. The server leaves out a window's end. */
export const after = (time) => bounded(time + 1n);
export const remainder = (time, step) => ((time % step) + step) % step;

export function offsetAt(time, zone) {
  return zone === "local" ? -new Date(Number(time / 1000000n)).getTimezoneOffset() * MINUTE : 0;
}

/** Returns what a clock in the zone shows: "2025-03-01", "12:00:05" and nine decimals. */
export function clockFields(time, zone) {
  const shifted = later(time, offsetAt(time, zone));
  const nanoseconds = remainder(shifted, 1000000000n);
  const text = new Date(Number((shifted - nanoseconds) / 1000000n)).toISOString();
  const decimals = `${nanoseconds}`.padStart(9, "0");
  return { date: text.slice(0, 10), clock: text.slice(11, 19), decimals };
}

/** Formats nine decimals as ".250": with 0, 3, 6 or 9 digits, as few as are exact. */
export const fractionText = (decimals) => `.${decimals}`.replace(/\.0+$|(000)+$/, "");

export function iso(time) {
  const { date, clock, decimals } = clockFields(time, "utc");
  return `${date}T${clock}${fractionText(decimals)}Z`;
}

/** Returns the time of day, with enough decimals for times that differ by `precision`. */
export function clockText(time, zone, precision) {
  const { clock, decimals } = clockFields(time, zone);
  const digits = 3 * Math.ceil((9 - Math.log10(Math.max(precision, 1))) / 3);
  return digits > 0 ? `${clock}.${decimals.slice(0, digits)}` : clock;
}

/** As `clockText`, with the date before it. */
export const dateTimeText = (time, zone, precision) =>
  `${clockFields(time, zone).date} ${clockText(time, zone, precision)}`;

export function zoneText(time, zone) {
  if (zone === "utc") return "UTC";
  const offset = offsetAt(time, zone);
  return (offset < 0 ? "−" : "+") + clockFields(BigInt(Math.abs(offset)), "utc").clock.slice(0, 5);
}

/**
 * Parses a date, a time of day or both, and returns null if the text is none of those.
 *
 * Text with no date is on the day of `near`, and text with no zone is in `zone`.
 */
export function parseTime(text, zone = "utc", near = 0n) {
  const found = TIME.exec(text.trim());
  if (!found || !(found[1] || found[2])) return null;
  const date = found[1] ?? clockFields(near, zone).date;
  const [hour = "0", minute = "00", second = "00", decimals = "", given] = found.slice(2);
  const suffix = given?.toUpperCase().replace("UTC", "Z") ?? (zone === "utc" ? "Z" : "");
  const whole = Date.parse(`${date}T${hour.padStart(2, "0")}:${minute}:${second}${suffix}`);
  const exists = new Date(`${date}T00:00Z`).getUTCDate() === Number(date.slice(8));
  if (Number.isNaN(whole) || !exists) return null;
  return bounded(BigInt(whole) * 1000000n + BigInt(decimals.padEnd(9, "0")));
}

/**
 * Parses a time that the user has typed while looking at this window.
 *
 * Text with no date is on that day of the window which brings it closest to the middle, or on the
 * day before if that time is still to come.
 */
export function parseTimeNear(text, { start, end, zone }, now) {
  const middle = (start + end) / 2n;
  const times = [end, middle, start].map((near) => parseTime(text, zone, near));
  if (times[0] === null) return null;
  const distance = (time) => Math.abs(between(middle, time));
  const time = times.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  return time > latest(end, now) ? parseTime(text, zone, later(time, -DAY)) : time;
}

/** Returns a length of time as rounded text, such as "1.5 min". */
export function lengthText(length, digits = 3) {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => length >= size) ?? ["s", SECOND];
  const count = length / size;
  return `${count >= 10 ** digits ? Math.round(count) : Number(count.toPrecision(digits))} ${unit.replace("us", "µs")}`;
}

/** Returns a length of time as text that `parseLength` reads back exactly. */
export function exactLength(length) {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => length % size === 0);
  return `${length / size}${unit}`;
}

export function parseLength(text) {
  const found = /^(\d+(?:\.\d+)?)(d|h|min|s|ms|us|ns)?$/.exec(text);
  return found && found[1] * UNITS[found[2] ?? "s"];
}
