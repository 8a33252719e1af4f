// The top of a job's page: what it is, what is wrong with it, and how far it has come.
import { h } from "../../lib/dom.js";
import { ago, compact, count, decimal, duration, isNumber, measure, moment, words } from "../../lib/format.js";
import { activity, hasEnded, jobName, progressBar, stateBadge, subject, totalSteps } from "../../lib/job.js";
import { link } from "../../lib/route.js";
import { notice } from "../../lib/widgets.js";
import { actionButtons } from "./actions.js";
import { settle } from "./logs.js";
import { stallNotice } from "./ranks.js";

/** @param {Job} job */
function failureNotice({ id, error }) {
  if (!error) return null;
  const { code, message, rank, phase, step, stack, log_tail: tail } = error;
  const place = [isNumber(rank) && `rank ${rank}`, phase, step && `step ${count(step)}`].filter(Boolean).join(", ");
  return notice("bad", place ? `${words(code)} (${place})` : words(code), h("p", null, message),
    stack && h("pre", null, stack),
    tail && tail.trim() !== `${code}: ${message}` &&
      [h("pre", null, settle(tail)), h("a", { href: link(["jobs", id, "logs"], { rank }) }, "The whole log")]);
}

/** @param {Job} job */
function waitingNotice(job) {
  if (job.queue_position) return notice("info", `No. ${job.queue_position} in line`, h("p", null, job.queue_reason));
  if (job.queue_reason) return notice("warn", "Held up", h("p", null, job.queue_reason));
  if (job.state !== "preparing") return null;
  const progress = job.phase_progress;
  const share = progress && progress.total ? { value: progress.done, max: progress.total } : {};
  return notice("info", activity(job) || "Preparing", h("progress", { ...share, "aria-label": "Preparation" }));
}

/** @param {string} label @param {string} value @param {Child} note */
function figure(label, value, note) {
  return h("div", null, h("dt", null, label), h("dd", null, h("b", null, value), h("small", null, note)));
}

/** @param {Job} job */
function timeFigure(job) {
  const taken = job.started_at && (job.finished_at || Date.now() / 1000) - job.started_at;
  if (hasEnded(job)) return figure("Took", duration(taken), `ended ${ago(job.finished_at)}`);
  const left = job.state === "running" ? job.progress.eta_seconds : null;
  return figure("Time left", duration(left), isNumber(taken) && `${duration(taken)} since the start`);
}

/** @param {Job} job */
function figures(job) {
  const { progress, last_evaluation: last, best_evaluation: best } = job;
  const total = totalSteps(job);
  const judged = best && last && best.step !== last.step
    ? `best ${measure(best.loss)} at step ${count(best.step)}`
    : last && `at step ${count(last.step)}`;
  return h("div", { class: "card figures" },
    h("dl", null,
      figure("Step", count(progress.step), total && `of ${count(total)}`),
      figure("Loss", measure(progress.loss), isNumber(progress.epoch) && `epoch ${decimal(progress.epoch)}`),
      figure("Evaluation loss", measure(last && last.loss), judged),
      figure("Tokens per second", count(progress.tokens_per_second),
        isNumber(progress.tokens_seen) && `${compact(progress.tokens_seen)} seen`),
      timeFigure(job)),
    progressBar(job));
}

/** @param {Job} job */
export function renderSummary(job) {
  const facts = [job.name && job.id, subject(job), `created ${moment(job.created_at)}`];
  return [
    h("div", { class: "heading" },
      h("div", null, h("div", { class: "titled" }, h("h1", null, jobName(job)), stateBadge(job)),
        h("p", { class: "muted" }, facts.filter(Boolean).join(" · "))),
      h("div", { class: "actions" }, actionButtons(job))),
    failureNotice(job),
    stallNotice(job),
    waitingNotice(job),
    job.warnings.length > 0 && h("details", { class: "notice warn", open: job.warnings.length <= 3 },
      h("summary", null, job.warnings.length === 1 ? "1 warning" : `${job.warnings.length} warnings`),
      h("ul", null, job.warnings.map((warning) => h("li", null, warning)))),
    (job.started_at || job.progress.step > 0) && figures(job),
  ];
}
