// The top of a job's page: what it is, what is wrong with it, and how far it has come.
import { h } from "../../lib/dom.js";
import { ago, compact, count, decimal, duration, isNumber, measure, moment, words } from "../../lib/format.js";
import {
  activity, hasEnded, jobName, progressBar, stateBadge, stoppedEarly, sweepLink, taskAndSubject, totalSteps,
} from "../../lib/job.js";
import { link } from "../../lib/route.js";
import { decidingScore, headlineScores, score } from "../../lib/tasks.js";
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
  const scoring = job.phase === "reference";
  if (job.state !== "preparing" && !scoring) return null;
  const progress = job.phase_progress;
  const share = progress && progress.total ? { value: progress.done, max: progress.total } : {};
  return notice("info", activity(job) || "Preparing",
    scoring && h("p", null, "Before the first step, the model scores every pair once, as DPO's reference."),
    h("progress", { ...share, "aria-label": "Preparation" }));
}

/** @param {Job} job @param {JobEvent[]} events */
function earlyStopNotice(job, events) {
  const stop = events.filter((event) => event.type === "early_stopped").pop();
  return stop && job.state === "succeeded" && notice("info", stop.message);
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

/**
 * The best evaluation is told beside the score that decides it, or else beside the loss.
 * @param {Job} job
 */
function evaluationFigures({ spec, last_evaluation: last, best_evaluation: best }) {
  const scores = [score("loss"), ...headlineScores(spec)];
  const deciding = decidingScore(spec);
  const noted = scores.includes(deciding) ? deciding : scores[0];
  const what = noted === deciding ? "best" : `best ${deciding.name}`;
  const note = best && last && best.step !== last.step
    ? `${what} ${deciding.format(best[deciding.member])} at step ${count(best.step)}`
    : last && `at step ${count(last.step)}`;
  return scores.map((each) =>
    figure(`Evaluation ${each.name}`, each.format(last && last[each.member]), each === noted && note));
}

/** @param {Job} job */
function figures(job) {
  const { progress } = job;
  const total = totalSteps(job);
  return h("div", { class: "card figures" },
    h("dl", null,
      figure("Step", count(progress.step), total && `of ${stoppedEarly(job) ? "at most " : ""}${count(total)}`),
      figure("Loss", measure(progress.loss), isNumber(progress.epoch) && `epoch ${decimal(progress.epoch)}`),
      evaluationFigures(job),
      figure("Tokens per second", count(progress.tokens_per_second),
        isNumber(progress.tokens_seen) && `${compact(progress.tokens_seen)} seen`),
      timeFigure(job)),
    progressBar(job));
}

/** @param {Job} job @param {JobEvent[]} events */
export function renderSummary(job, events) {
  const facts = [job.name && job.id, taskAndSubject(job), `created ${moment(job.created_at)}`];
  return [
    h("div", { class: "heading" },
      h("div", null, h("div", { class: "titled" }, h("h1", null, jobName(job)), stateBadge(job), sweepLink(job)),
        h("p", { class: "muted" }, facts.filter(Boolean).join(" · "))),
      h("div", { class: "actions" }, actionButtons(job))),
    failureNotice(job),
    stallNotice(job),
    waitingNotice(job),
    earlyStopNotice(job, events),
    job.warnings.length > 0 && h("details", { class: "notice warn", open: job.warnings.length <= 3 },
      h("summary", null, job.warnings.length === 1 ? "1 warning" : `${job.warnings.length} warnings`),
      h("ul", null, job.warnings.map((warning) => h("li", null, warning)))),
    (job.started_at || job.progress.step > 0) && figures(job),
  ];
}
