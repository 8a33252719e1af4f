// A few jobs that were chosen by hand, with a column for each.
import { JobHistory } from "../../charts/history.js";
import { swatch } from "../../charts/plot.js";
import { h, patch } from "../../lib/dom.js";
import { compact, count, measure, NOTHING } from "../../lib/format.js";
import { jobLink, jobName, mixedTasksNotice, stateBadge, stoppedEarly } from "../../lib/job.js";
import { unlessMissing } from "../../lib/poll.js";
import { linkWith } from "../../lib/route.js";
import { differingPaths, flatten, toText } from "../../lib/spec.js";
import { comparedScores, lastScore } from "../../lib/tasks.js";
import { card, muted, notice, table } from "../../lib/widgets.js";

/** @param {Job[]} jobs @returns {[string, (job: Job) => Child][]} */
function results(jobs) {
  /** @type {[string, (job: Job) => Child][]} */
  const judged = comparedScores(jobs).map((each) =>
    [`Evaluation ${each.name}`, (job) => each.format(lastScore(job, each))]);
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
  const specs = jobs.map((job) => flatten(job.spec));
  /** @type {[string, string[]][]} */
  const differences = differingPaths(jobs.map((job) => job.spec))
    .map((path) => [path, specs.map((spec) => toText(spec.get(path)) || NOTHING)]);
  return card("Where the specs differ",
    differences.length ? sideBySide(jobs, differences) : muted("Nowhere, but for their names."));
}

/** @param {Job[]} jobs */
function resultsCard(jobs) {
  return card("Results", sideBySide(jobs, results(jobs).map(([name, read]) => [name, jobs.map(read)])));
}

/** @param {string[]} ids @param {import("../compare.js").Frame} frame @param {AbortSignal} signal */
export function compareChosen(ids, frame, signal) {
  const histories = ids.map((id) => JobHistory.of(id));
  /** @param {JobHistory} history */
  const update = (history) => history.refresh(signal).then(() => history.focus(frame.board.view, signal));
  return async () => {
    const outcomes = await Promise.all(histories.map((history) => unlessMissing(update(history))));
    const missing = ids.filter((_, index) => outcomes[index] === null);
    const found = histories.filter(({ id }) => !missing.includes(id));
    const jobs = found.flatMap(({ job }) => job || []);
    patch(frame.top, h("div", { class: "toolbar" }, h("h1", null, "Compare"), chips(jobs)),
      missing.length > 0 && notice("warn", `There is no job ${missing.join(" or ")}.`),
      mixedTasksNotice(jobs),
      jobs.length > 1 && h("div", { class: "differences" }, differencesCard(jobs)));
    frame.board.show(found);
    frame.samples.show(found);
    patch(frame.bottom, jobs.length > 0 && resultsCard(jobs));
  };
}
