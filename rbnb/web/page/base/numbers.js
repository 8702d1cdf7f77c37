// Formats numbers as text, and clamps them.

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

const withMinus = (text) => text.replace(/^-/, "−");

/** Returns the value as text, with at most `digits` significant digits. */
export function rounded(value, digits = 6) {
  if (!Number.isFinite(value)) return withMinus(`${value}`.replace("Infinity", "∞"));
  const short = Number(value.toPrecision(digits));
  const extreme =
    short !== 0 && (Math.abs(short) >= 10 ** Math.max(digits, 7) || Math.abs(short) < 1e-4);
  return withMinus(extreme ? short.toExponential().replace("e+", "e") : `${short}`);
}

/** Returns how many digits it takes to tell the value from one that is `resolution` away. */
export function digitsFor(value, resolution) {
  return clamp(Math.ceil(Math.log10(Math.abs(value) / resolution)) || 0, 4, 16);
}

/** Returns the shortest text that means exactly this value in the channel's type. */
export function exactly(value, dtype) {
  if (typeof value === "bigint") return withMinus(`${value}`);
  const inexact = /int/.test(dtype) && Math.abs(value) >= 2 ** 53; // it was sent as a float
  if (!Number.isFinite(value) || inexact) return rounded(value, 9);
  if (dtype === "bool") return `${value === 1}`;
  if (dtype !== "float32" && dtype !== "float16") return withMinus(`${value}`);
  let digits = 1;
  while (digits < 9 && Math.fround(value.toPrecision(digits)) !== value) digits++;
  return rounded(value, digits);
}

export function sizeText(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Returns the index, such as "1,2", of the number at `place` in a flattened array. */
export function indexText(place, shape) {
  const stride = (axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1);
  return shape.map((size, axis) => Math.floor(place / stride(axis)) % size).join(",");
}

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const withUnit = (text, unit) => (unit ? `${text} ${unit}` : text);
