// Numbers and times as people read them. What is unknown is a dash.

/** @import { Job, Text } from "./schema.d.ts" */
/** @typedef {number | null | undefined} Known */

const DASH = "–";
/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** @param {Known} value */
export function number(value) {
  return value?.toLocaleString("en", { maximumFractionDigits: 2 }) ?? DASH;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {Known} seconds */
export function span(seconds) {
  if (seconds == null) return DASH;
  if (seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const first = TIME_UNITS.findIndex(([, length]) => whole >= length);
  const parts = TIME_UNITS.slice(first, first + 2).map(([unit, length], index, [larger]) => {
    const amount = Math.floor((index && larger ? whole % larger[1] : whole) / length);
    return amount ? amount + unit : "";
  });
  return parts.join("");
}

/** @param {Known} size */
export function bytes(size) {
  if (size == null) return DASH;
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 5);
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/**
 * It rounds down, so that no risk is shown as certainty.
 * @param {Known} share
 */
export function percent(share) {
  return share == null ? DASH : `${Math.floor(share * 1000 + 1e-6) / 10}%`;
}

/** @param {Known} seconds since 1970 */
export function moment(seconds) {
  if (seconds == null) return DASH;
  const then = new Date(seconds * 1000);
  const isToday = then.toDateString() === new Date().toDateString();
  return then.toLocaleString([], {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
  });
}

/** @param {Text} value */
export function text(value) {
  return typeof value === "string" ? value : new TextDecoder().decode(new Uint8Array(value));
}

/** @param {Job} job */
export function commandLine(job) {
  /** @param {string} word */
  const quoted = (word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return job.command.map(text).map(quoted).join(" ");
}

/** @param {string} message */
export function sentence(message) {
  const plain = message.replace(/ at line \d+ column \d+$/, "").replaceAll(/`([^`]*)`/g, "“$1”");
  return plain.charAt(0).toUpperCase() + plain.slice(1) + (plain.endsWith(".") ? "" : ".");
}
