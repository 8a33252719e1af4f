// Tables with a row for each job, which can be sorted by any column.
import { h } from "./dom.js";
import { isNumber, measure, NOTHING } from "./format.js";
import { jobName, stateBadge } from "./job.js";
import { remember } from "./route.js";
import { flatten, toText } from "./spec.js";
import { lastScore } from "./tasks.js";
import { table } from "./widgets.js";

/**
 * The address knows a column by its `key`. One without a `value` cannot be sorted by. `kind` is its cells' class.
 * @typedef {{key: string, title: string, kind?: string, value?: (job: Job) => unknown,
 *            cell: (job: Job) => Child}} Column
 */

/** From the most active to the least. */
export const STATES = ["running", "queued", "preparing", "paused", "succeeded", "failed", "cancelled"];

const alphabet = new Intl.Collator("en", { numeric: true });

/** @type {Column} */
export const STATE = { key: "state", title: "State", value: (job) => STATES.indexOf(job.state), cell: stateBadge };

/** @type {Column} */
export const LOSS = {
  key: "loss", title: "Loss", kind: "number loss",
  value: (job) => job.progress.loss,
  cell: (job) => measure(job.progress.loss),
};

/** @param {(job: Job) => Child} cell @returns {Column} */
export function nameColumn(cell) {
  return { key: "job", title: "Job", kind: "title", value: jobName, cell };
}

/** @param {import("./tasks.js").Score} score @returns {Column} */
export function scoreColumn(score) {
  return {
    key: `eval_${score.name.toLowerCase().replace(/ /g, "_")}`, title: `Eval ${score.name}`, kind: "number labelled",
    value: (job) => lastScore(job, score),
    cell: (job) => score.format(lastScore(job, score)),
  };
}

/** @type {WeakMap<Job, Map<string, unknown>>} */
const flattened = new WeakMap();

/** @param {string} path of the spec @returns {Column} */
export function settingColumn(path) {
  /** @param {Job} job */
  const value = (job) => {
    const settings = flattened.get(job) || flatten(job.spec);
    flattened.set(job, settings);
    return settings.get(path);
  };
  /** @param {Job} job */
  const cell = (job) => h("span", { class: "name", title: toText(value(job)) }, toText(value(job)) || NOTHING);
  return { key: path, title: path.replace(/^args\./, ""), kind: "setting labelled", value, cell };
}

/** @param {unknown} a @param {unknown} b */
function compare(a, b) {
  if (isNumber(a) && isNumber(b)) return a - b;
  return Number(isNumber(b)) - Number(isNumber(a)) || alphabet.compare(toText(a), toText(b));
}

/**
 * Jobs without a value come last either way, and equal ones keep their order.
 * @param {Job[]} jobs @param {(job: Job) => unknown} value @param {boolean} descending
 */
export function sortedBy(jobs, value, descending) {
  const known = jobs.filter((job) => toText(value(job))), unknown = jobs.filter((job) => !toText(value(job)));
  return [...known.sort((a, b) => compare(value(a), value(b)) * (descending ? -1 : 1)), ...unknown];
}

/** The address has `sort=KEY`, or `sort=-KEY` for the greatest first. */
export class SortedTable {
  /** @param {URLSearchParams} query @param {() => void} onSort */
  constructor(query, onSort) {
    this.order = query.get("sort") || "";
    this.onSort = onSort;
  }

  /** @param {Column} column */
  direction({ key }) {
    return this.order === key ? "ascending" : this.order === `-${key}` && "descending";
  }

  /** @param {Job[]} jobs in the order that holds until a column is chosen @param {Column[]} columns */
  sort(jobs, columns) {
    const column = columns.find((each) => this.direction(each));
    return column && column.value ? sortedBy(jobs, column.value, this.direction(column) === "descending") : jobs;
  }

  /**
   * Pressing it sorts upwards, then downwards, then not at all.
   * @param {Column} column
   */
  heading(column) {
    const { key, title, kind, value } = column;
    const direction = this.direction(column);
    const onclick = () => {
      this.order = !direction ? key : direction === "ascending" ? `-${key}` : "";
      remember({ sort: this.order });
      this.onSort();
    };
    const attributes = { scope: "col", class: kind, "data-key": key, "aria-sort": direction };
    return value ? h("th", attributes, h("button", { class: "sorts", onclick }, title))
      : h("th", { ...attributes, "aria-label": title });
  }

  /** @param {Job[]} jobs @param {Column[]} columns @param {string} kind */
  render(jobs, columns, kind) {
    const rows = jobs.map((job) => h("tr", { "data-key": job.id, "data-job": job.id },
      columns.map((column) => h("td", { class: column.kind, "data-title": column.title }, column.cell(job)))));
    return table(columns.map((column) => this.heading(column)), rows, kind);
  }
}
