// What a job learns, and the scores that it is judged by.
import { measure, percent } from "./format.js";

/** @typedef {{member: string, name: string, format: (value: import("./format.js").Value) => string}} Score */

/**
 * A language model's `accuracy` counts tokens, and can be near 100% while many whole answers are wrong.
 * @type {Score}
 */
export const TOKEN_ACCURACY = { member: "accuracy", name: "token accuracy", format: percent };

/** @type {Score[]} */
export const SCORES = [
  { member: "loss", name: "loss", format: measure },
  { member: "perplexity", name: "perplexity", format: measure },
  { member: "exact_match", name: "exact match", format: percent },
  { member: "accuracy", name: "accuracy", format: percent },
  TOKEN_ACCURACY,
  { member: "f1", name: "F1", format: measure },
  { member: "reward_accuracy", name: "reward accuracy", format: percent },
  { member: "reward_margin", name: "reward margin", format: measure },
  { member: "reward_chosen", name: "chosen reward", format: measure },
  { member: "reward_rejected", name: "rejected reward", format: measure },
];

/**
 * `unit` is what an example is called. `headline` has those of the `scores` that stand beside the loss.
 * @typedef {{title: string, tag: string, unit: string, scores: string[], headline: string[]}} Task
 * @type {Record<string, Task>}
 */
export const TASKS = {
  causal_lm: {
    title: "Predict the next token", tag: "", unit: "example",
    scores: ["loss", "perplexity", "accuracy", "exact_match"],
    headline: [],
  },
  dpo: {
    title: "Prefer one answer to another (DPO)", tag: "DPO", unit: "pair",
    scores: ["loss", "reward_accuracy", "reward_margin", "reward_chosen", "reward_rejected"],
    headline: ["reward_accuracy", "reward_margin"],
  },
  classification: {
    title: "Classify text", tag: "Classification", unit: "example",
    scores: ["loss", "accuracy", "f1"],
    headline: ["accuracy", "f1"],
  },
};

/**
 * A spec that is being typed may name anything.
 * @param {Json} spec
 */
export function taskName(spec) {
  return Object.keys(TASKS).find((name) => name === spec.task) || "causal_lm";
}

/** @param {Json} spec */
export function taskOf(spec) {
  return TASKS[taskName(spec)];
}

/**
 * Whether the job's model continues text.
 * @param {Json} spec
 */
export function writesText(spec) {
  return !spec.command && taskName(spec) !== "classification";
}

/** @param {string} member of an evaluation @param {Json} [spec] of the job that was evaluated */
export function score(member, spec) {
  if (member === "accuracy" && spec && writesText(spec)) return TOKEN_ACCURACY;
  return SCORES.find((known) => known.member === member) || SCORES[0];
}

/**
 * From the job's last evaluation.
 * @param {Job} job @param {Score} wanted @returns {import("./format.js").Value}
 */
export function lastScore({ spec, last_evaluation: last }, wanted) {
  return last && score(wanted.member, spec) === wanted ? last[wanted.member] : null;
}

/**
 * What makes an evaluation the best.
 * @param {Json} spec
 */
export function decidingScore(spec) {
  return score(spec.args && spec.args.metric_for_best_model, spec);
}

/** @param {Json} spec */
export function headlineScores(spec) {
  const generates = spec.args && spec.args.predict_with_generate;
  return (generates ? ["exact_match", "accuracy"] : taskOf(spec).headline).map((member) => score(member, spec));
}

/**
 * The loss, and whatever else one of the jobs is judged by.
 * @param {Job[]} jobs
 */
export function comparedScores(jobs) {
  return [...new Set([score("loss"), ...jobs.flatMap(({ spec }) => [...headlineScores(spec), decidingScore(spec)])])];
}
