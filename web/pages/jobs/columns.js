// The list's columns: those that it always has, and the settings and scores that the user adds.
import { LOSS, nameColumn, scoreColumn, settingColumn, STATE } from "../../lib/columns.js";
import { ask } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { ago, count, duration, isNumber, moment, words } from "../../lib/format.js";
import {
  activity, hasEnded, jobLink, progressBar, stoppedEarly, sweepLink, taskAndSubject, totalSteps,
} from "../../lib/job.js";
import { differingPaths, flatten } from "../../lib/spec.js";
import { headlineScores, lastScore, score, SCORES } from "../../lib/tasks.js";
import { sparkline } from "./sparks.js";

/** @typedef {import("../../lib/columns.js").Column} Column */

const EVAL_LOSS = scoreColumn(score("loss"));
const OTHER_SCORES = SCORES.filter(({ member }) => member !== "loss").map(scoreColumn);

/** @param {Job} job */
function outlook(job) {
  if (job.error && job.state === "failed") return words(job.error.code);
  if (hasEnded(job)) return job.started_at && job.finished_at && `took ${duration(job.finished_at - job.started_at)}`;
  if (job.queue_position) return `no. ${job.queue_position} in line`;
  const left = job.progress.eta_seconds;
  return job.state === "running" && isNumber(left) ? `${duration(left)} left` : activity(job);
}

/** @param {Job} job */
function stepsDone(job) {
  const [{ step }, total] = [job.progress, totalSteps(job)];
  if (stoppedEarly(job)) return `stopped early at ${count(step)}`;
  return total ? `${count(step)} / ${count(total)}` : step > 0 && count(step);
}

/** @param {Job} job */
function shareDone(job) {
  const total = totalSteps(job);
  return stoppedEarly(job) ? 1 : total && job.progress.step / total;
}

/** @param {Job} job */
function progressCell(job) {
  return [progressBar(job), h("small", null, h("span", null, stepsDone(job)), h("span", null, outlook(job)))];
}

/** @param {Job} job */
function evaluationCell(job) {
  const [first] = headlineScores(job.spec);
  return [EVAL_LOSS.cell(job), job.last_evaluation && first &&
    h("small", { class: "name" }, `${first.name} ${first.format(lastScore(job, first))}`)];
}

/** @param {string[]} added the keys of settings and scores @returns {Column[]} */
export function listColumns(added) {
  return [
    nameColumn((job) => [jobLink(job),
      h("div", { class: "titled" }, h("small", { class: "name" }, taskAndSubject(job)), sweepLink(job))]),
    STATE,
    { key: "progress", title: "Progress", kind: "steps", value: shareDone, cell: progressCell },
    { key: "curve", title: "Course of the loss", kind: "curve", cell: sparkline },
    LOSS,
    { ...EVAL_LOSS, kind: "number minor", cell: evaluationCell },
    ...added.map((key) => OTHER_SCORES.find((column) => column.key === key) || settingColumn(key)),
    { key: "created", title: "Created", kind: "number minor", value: (job) => job.created_at,
      cell: (job) => h("span", { class: "muted", title: moment(job.created_at) }, ago(job.created_at)) },
  ];
}

/**
 * @param {Job[]} jobs @param {string[]} added
 * @returns {Promise<string[]>} the keys of the columns to add from now on
 */
export async function chooseColumns(jobs, added) {
  const differing = differingPaths(jobs.map((job) => job.spec));
  const scores = OTHER_SCORES.filter(({ key, value }) =>
    added.includes(key) || jobs.some((job) => value && isNumber(value(job))));
  const others = [...new Set([...added, ...jobs.flatMap((job) => [...flatten(job.spec).keys()])])]
    .filter((path) => path !== "name" && !differing.includes(path) && !scores.some(({ key }) => key === path));
  /** @param {string} key @param {string} [title] */
  const box = (key, title = key) => !key.includes(",") && // which parts the keys in the address
    h("label", null, h("input", { type: "checkbox", name: "column", value: key, checked: added.includes(key) }), title);
  /** @param {string} legend @param {Child[]} boxes */
  const group = (legend, boxes) => boxes.length > 0 && h("fieldset", null, h("legend", null, legend), boxes);
  let chosen = added;
  await ask({
    title: "Columns",
    body: h("div", { class: "choices" },
      group("Scores", scores.map(({ key, title }) => box(key, title))),
      group("Settings that differ between the jobs", differing.map((path) => box(path))),
      group("Other settings", others.sort().map((path) => box(path)))),
    confirm: "Show these",
    dismiss: "Cancel",
    act: async (form) => {
      const ticked = form.getAll("column").map(String);
      chosen = [...new Set([...added.filter((key) => ticked.includes(key)), ...ticked])];
    },
  });
  return chosen;
}
