import { Board } from "../charts/board.js";
import { JobHistory } from "../charts/history.js";
import { PALETTE_SIZE, swatch } from "../charts/plot.js";
import { h, patch } from "../lib/dom.js";
import { compact, count, measure, NOTHING } from "../lib/format.js";
import { jobLink, jobName, stateBadge, stoppedEarly } from "../lib/job.js";
import { poll, unlessMissing } from "../lib/poll.js";
import { linkWith } from "../lib/route.js";
import { flatten } from "../lib/spec.js";
import { headlineScores, score, taskName } from "../lib/tasks.js";
import { card, muted, notFound, notice, table } from "../lib/widgets.js";

export const MOST_COMPARED = PALETTE_SIZE;

/** @param {Job[]} jobs @returns {[string, (job: Job) => Child][]} */
function results(jobs) {
  const scores = new Set([score("loss"), ...jobs.flatMap((job) => headlineScores(job.spec))]);
  /** @type {[string, (job: Job) => Child][]} */
  const judged = [...scores].map(({ member, name, format }) =>
    [`Evaluation ${name}`, ({ last_evaluation: last }) => format(last && last[member])]);
  return [
    ["State", stateBadge],
    ["Steps", (job) => [count(job.progress.step), stoppedEarly(job) && ", stopped early"]],
    ["Tokens seen", (job) => compact(job.progress.tokens_seen)],
    ["Loss", (job) => measure(job.progress.loss)],
    ...judged,
    ["Tokens per second", (job) => count(job.progress.tokens_per_second)],
  ];
}

/** @param {Job[]} jobs @param {[string, Child[]][]} rows */
function sideBySide(jobs, rows) {
  const headings = jobs.map((job, index) => h("div", { class: "titled" }, swatch(index), jobLink(job)));
  return table(["", ...headings], rows.map(([name, values]) =>
    h("tr", null, h("th", { scope: "row" }, name), values.map((value) => h("td", null, value)))), "side-by-side");
}

/** @param {Job[]} jobs @returns {[string, string[]][]} */
function specDifferences(jobs) {
  const specs = jobs.map((job) => flatten(job.spec));
  const paths = [...new Set(specs.flatMap((spec) => [...spec.keys()]))].filter((path) => path !== "name");
  /** @param {unknown} value */
  const show = (value) => (value === undefined ? NOTHING : typeof value === "string" ? value : JSON.stringify(value));
  return paths.sort().flatMap((path) => {
    const values = specs.map((spec) => show(spec.get(path)));
    return new Set(values).size > 1 ? [[path, values]] : [];
  });
}

/** @param {Job[]} jobs */
function chips(jobs) {
  return jobs.map((job, index) => {
    const others = jobs.filter((other) => other !== job).map((other) => other.id);
    const remove = { class: "muted", href: linkWith({ jobs: others.join() }), "aria-label": `Remove ${jobName(job)}` };
    return h("span", { class: "chip" }, swatch(index), jobLink(job), others.length > 0 && h("a", remove, "×"));
  });
}

/** @param {Job[]} jobs */
function differencesCard(jobs) {
  const differences = specDifferences(jobs);
  return card("Where the specs differ",
    differences.length ? sideBySide(jobs, differences) : muted("Nowhere, but for their names."));
}

/** @param {Job[]} jobs */
function resultsCard(jobs) {
  return card("Results", sideBySide(jobs, results(jobs).map(([name, read]) => [name, jobs.map(read)])));
}

/** @param {Job[]} jobs */
function mixedTasksNotice(jobs) {
  const tasks = new Set(jobs.filter((job) => job.kind === "train").map((job) => taskName(job.spec)));
  return tasks.size > 1 && notice("info", "These jobs have different tasks, so their losses are not comparable.");
}

/** @type {Page} */
export function comparePage(root, route, signal) {
  const ids = [...new Set((route.query.get("jobs") || "").split(",").filter(Boolean))];
  if (!ids.length || ids.length > MOST_COMPARED) {
    root.append(notFound(`Select up to ${MOST_COMPARED} jobs to compare.`));
    return;
  }
  const histories = ids.map((id) => JobHistory.of(id));
  const board = new Board(route, true, signal);
  const [top, bottom] = [h("div", { class: "stack differences" }), h("div")];
  root.append(top, board.element, bottom);
  document.title = "Compare · Lockstep";

  /** @param {JobHistory} history */
  const update = (history) => history.refresh(signal).then(() => history.focus(board.view, signal));
  poll(signal, async () => {
    const outcomes = await Promise.all(histories.map((history) => unlessMissing(update(history))));
    const missing = ids.filter((_, index) => outcomes[index] === null);
    const found = histories.filter(({ id }) => !missing.includes(id));
    const jobs = found.flatMap(({ job }) => job || []);
    patch(top, h("div", { class: "toolbar" }, h("h1", null, "Compare"), chips(jobs)),
      missing.length > 0 && notice("warn", `There is no job ${missing.join(" or ")}.`),
      mixedTasksNotice(jobs),
      jobs.length > 1 && differencesCard(jobs));
    board.show(found);
    patch(bottom, jobs.length > 0 && resultsCard(jobs));
  });
}
