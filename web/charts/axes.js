// Chart.js options for the axes.
import { duration, percent, tick } from "../lib/format.js";
import { themeColor } from "../lib/theme.js";

const LOG_MARGIN = 1.03;

/** @param {(value: number) => string} format @param {number} maxTicksLimit */
function axisStyle(format, maxTicksLimit) {
  /**
   * Once one tick needs an exponent, all get one.
   * @param {string | number} value @param {number} _index @param {{value: number}[]} ticks
   */
  const callback = (value, _index, ticks) => value && ticks.some((each) => /\de/.test(format(each.value)))
    ? Number(Number(value).toPrecision(10)).toExponential()
    : format(Number(value));
  return {
    grid: { color: themeColor("grid"), drawBorder: false, tickLength: 6, tickColor: "transparent" },
    ticks: { color: themeColor("muted"), maxRotation: 0, maxTicksLimit, includeBounds: false, callback },
  };
}

/** @param {string} axis @param {Span} span @param {number} mostTicks */
export function horizontalAxis(axis, { from, to }, mostTicks) {
  const { grid, ticks } = axisStyle(axis === "time" ? duration : tick, mostTicks);
  return { type: /** @type {const} */ ("linear"), min: from, max: to, grid, ticks: { ...ticks, precision: 0 } };
}

/** @param {(value: number) => string} format @param {number} mostTicks @param {boolean} beginAtZero */
export function linearAxis(format, mostTicks, beginAtZero) {
  return { type: /** @type {const} */ ("linear"), beginAtZero, ...axisStyle(format, mostTicks) };
}

/**
 * Chart.js widens the range of a flat line, which must not take a share below 0 or above 100%.
 * @param {Point[]} points @param {number} mostTicks
 */
export function shareAxis(points, mostTicks) {
  /** @param {import("chart.js").Scale} scale */
  const afterDataLimits = (scale) => {
    if (points.some(({ y }) => y < 0 || y > 1)) return;
    Object.assign(scale, { min: Math.max(0, scale.min), max: Math.min(1, scale.max) });
  };
  return { ...linearAxis(percent, mostTicks, false), afterDataLimits };
}

/**
 * Round values, about evenly spread. A loss seldom spans the decades that Chart.js's own ticks are made for.
 * @param {number} min @param {number} max @param {number} most
 */
function logTicks(min, max, most) {
  const decades = Math.log10(max / min);
  const digits = Math.max(1, 1 + Math.ceil(-Math.log10(2 * decades)));
  const values = Array.from({ length: most }, (_, i) => {
    const value = min * 10 ** ((decades * (i + 0.5)) / most);
    return decades > 2.5 ? Number(`1e${Math.round(Math.log10(value))}`) : Number(value.toPrecision(digits));
  });
  return values
    .filter((value) => value >= min && value <= max)
    .filter((value, i, kept) => !i || Math.log10(value / kept[i - 1]) > decades / most / 2)
    .map((value) => ({ value }));
}

/** @param {Point[]} points at least one, all above zero @param {number} mostTicks */
export function logAxis(points, mostTicks) {
  const min = points.reduce((least, { y }) => Math.min(least, y), Infinity) / LOG_MARGIN;
  const max = points.reduce((most, { y }) => Math.max(most, y), 0) * LOG_MARGIN;
  /** @param {import("chart.js").Scale} scale */
  const afterBuildTicks = (scale) => (scale.ticks = logTicks(min, max, mostTicks));
  return { type: /** @type {const} */ ("logarithmic"), min, max, afterBuildTicks, ...axisStyle(tick, mostTicks) };
}
