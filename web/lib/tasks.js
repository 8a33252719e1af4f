// What a job learns, and the scores that it is judged by.
import { measure, percent } from "./format.js";

/** @typedef {{member: string, name: string, format: (value: import("./format.js").Value) => string}} Score */

/** @type {Score[]} */
const SCORES = [
  { member: "loss", name: "loss", format: measure },
  { member: "perplexity", name: "perplexity", format: measure },
  { member: "accuracy", name: "accuracy", format: percent },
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
    scores: ["loss", "perplexity", "accuracy"],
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

/** @param {string} member of an evaluation */
export function score(member) {
  return SCORES.find((known) => known.member === member) || SCORES[0];
}

/**
 * What makes an evaluation the best.
 * @param {Json} spec
 */
export function decidingScore({ args }) {
  return score(args && args.metric_for_best_model);
}

/** @param {Json} spec */
export function headlineScores(spec) {
  return taskOf(spec).headline.map(score);
}
