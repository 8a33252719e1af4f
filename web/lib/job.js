// What several pages say about a job.
import { apiUrl, jobPath } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, words } from "./format.js";
import { link } from "./route.js";
import { taskName, taskOf, writesText } from "./tasks.js";
import { notice } from "./widgets.js";

/** @param {Job} job */
export function hasEnded(job) {
  return ["succeeded", "failed", "cancelled"].includes(job.state);
}

/** @param {Job} job */
export function isIdle(job) {
  return hasEnded(job) || job.state === "paused";
}

/** @param {Job} job */
export function canBeTried({ spec }) {
  return writesText(spec) && !spec.dry_run;
}

/** @param {Job} job @param {string} name */
export function artifactLink(job, name) {
  return h("a", { href: apiUrl(jobPath(job.id, "artifacts", ...name.split("/"))), download: name }, name);
}

/** @param {Job} job */
export function jobName(job) {
  return job.name || job.id;
}

/** @param {Job} job */
export function jobLink(job) {
  return h("a", { href: link(["jobs", job.id]), class: "name", title: jobName(job) }, jobName(job));
}

/**
 * To the comparison of the group that the job was submitted in, if any.
 * @param {Job} job
 */
export function sweepLink({ spec: { metadata } }) {
  const sweep = metadata && metadata.sweep;
  const title = `Compare the jobs of ${sweep}`;
  return sweep && h("a", { class: "badge sweep", href: link(["compare"], { sweep }), title }, "Sweep");
}

/**
 * The model, or the command.
 * @param {Job} job @returns {string}
 */
export function subject({ spec }) {
  if (Array.isArray(spec.command)) return spec.command.join(" ");
  if (typeof spec.model === "string") return spec.model;
  return `a fresh ${(spec.model && spec.model.config && spec.model.config.model_type) || ""} model`;
}

/**
 * The subject, after any task but the usual one.
 * @param {Job} job
 */
export function taskAndSubject(job) {
  return [taskOf(job.spec).tag, subject(job)].filter(Boolean).join(" · ");
}

/**
 * Null when it is not known.
 * @param {Job} job
 */
export function totalSteps(job) {
  return (job.plan ? job.plan.total_steps : job.progress.total_steps) || null;
}

/** @param {Job} job */
export function stoppedEarly(job) {
  return job.state === "succeeded" && job.progress.step > 0 && job.progress.step < (totalSteps(job) || 0);
}

/** @param {Job} job */
export function stateBadge(job) {
  const checked = job.state === "succeeded" && job.spec.dry_run;
  return h("span", { class: `badge ${job.state}` }, job.pausing ? "Pausing" : checked ? "Checked" : words(job.state));
}

/** @param {Job} job */
export function progressBar(job) {
  const total = stoppedEarly(job) ? job.progress.step : totalSteps(job);
  return total && h("progress", { class: job.state, value: job.progress.step, max: total, "aria-label": "Steps done" });
}

/**
 * Such as "Downloading 1.2 MiB of 310 MiB".
 * @param {Job} job
 */
export function activity({ phase, phase_progress: progress }) {
  const name = phase === "reference" ? "Reference pass" : words(phase || "");
  if (!phase || !progress) return name;
  const [format, unit] = progress.unit === "bytes" ? [bytes, ""] : [count, ` ${progress.unit}`];
  return `${name} ${format(progress.done)}${progress.total ? ` of ${format(progress.total)}` : ""}${unit}`;
}

/** @param {Job[]} jobs */
export function mixedTasksNotice(jobs) {
  const tasks = new Set(jobs.filter((job) => job.kind === "train").map((job) => taskName(job.spec)));
  return tasks.size > 1 && notice("info", "These jobs have different tasks, so their losses are not comparable.");
}
