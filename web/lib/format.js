// Numbers as text. Whatever was not reported is a dash.

export const NOTHING = "–";

/** @typedef {number | null | undefined} Value */

/** @param {unknown} value @returns {value is number} */
export function isNumber(value) {
  return typeof value === "number" && Number.isFinite(value);
}

/** @param {(value: number) => string} format @returns {(value: Value) => string} */
function orNothing(format) {
  return (value) => (isNumber(value) ? format(value) : NOTHING);
}

/** @param {Intl.NumberFormatOptions} options */
function numberFormat(options) {
  return orNothing(new Intl.NumberFormat("en-US", options).format);
}

export const count = numberFormat({ maximumFractionDigits: 0 });
export const decimal = numberFormat({ maximumFractionDigits: 2 });
export const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = numberFormat({ style: "percent", maximumSignificantDigits: 3 });

/** Four significant digits. */
export const measure = orNothing((value) => {
  if (value === 0) return "0";
  const size = Math.abs(value);
  if (size < 0.001 || size >= 1e12) return value.toExponential(3).replace(/\.?0+e/, "e");
  return size >= 1000 ? count(value) : value.toPrecision(4);
});

/** As short as a round number can be written without loss. */
export const tick = orNothing((value) => {
  const round = Number(value.toPrecision(10));
  const size = Math.abs(round);
  if (size && (size < 0.001 || size >= 1e15)) return round.toExponential();
  if (size < 10000) return String(round);
  return Number(round.toPrecision(3)) === round ? compact(round) : count(round);
});

export const bytes = orNothing((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = orNothing((value) => {
  const seconds = Math.max(0, Math.round(value));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
});

/** Both of these take Unix seconds. */
export const moment = orNothing((time) =>
  new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }));

export const ago = orNothing((time) => {
  const seconds = Date.now() / 1000 - time;
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ")[0]} ago`;
});

/** @param {number} amount @param {string} noun */
export function plural(amount, noun) {
  return `${decimal(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * "worker_died" becomes "Worker died".
 * @param {string} name
 */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replace(/_/g, " ");
}
