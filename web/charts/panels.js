// Which charts there are, and their lines.
import { count, isNumber, measure, percent, words } from "../lib/format.js";
import { jobName } from "../lib/job.js";

/**
 * `step` and `evaluation` name the members to plot. A `noisy` one is smoothed, and can have a logarithmic scale.
 * @typedef {{title: string, step?: string, evaluation?: string, noisy?: boolean, fromZero?: boolean,
 *            format: (value: number) => string}} Panel
 */

/** @type {Panel[]} */
const STANDARD = [
  { title: "Loss", step: "loss", evaluation: "loss", noisy: true, format: measure },
  { title: "Learning rate", step: "learning_rate", fromZero: true, format: measure },
  { title: "Gradient norm", step: "grad_norm", noisy: true, format: measure },
  { title: "Tokens per second", step: "tokens_per_second", noisy: true, fromZero: true, format: count },
  { title: "Evaluation accuracy", evaluation: "accuracy", format: percent },
];

/**
 * Several jobs' training and evaluation losses would be too many lines for one chart.
 * @type {Panel[]}
 */
const COMPARED = [
  { title: "Loss", step: "loss", noisy: true, format: measure },
  { title: "Evaluation loss", evaluation: "loss", noisy: true, format: measure },
  ...STANDARD.slice(1),
];

const BOOKKEEPING = new Set([
  "id", "attempt", "time", "step", "epoch", "total_steps", "num_examples", "batch_examples", "batch_tokens",
  "batch_target_tokens", "examples_seen", "tokens_seen", "target_tokens_seen", "effective_batch_size",
  "micro_batch_size", "workers", "perplexity", "examples", "tokens", "target_tokens", "seconds",
]);
const MOST_EXTRA_PANELS = 12;

/**
 * Charts for the numbers that a user's own program reports.
 * @param {Measurement[]} records @param {"step" | "evaluation"} source @returns {Panel[]}
 */
function extraPanels(records, source) {
  const prefix = source === "step" ? "" : "evaluation ";
  const members = new Set();
  for (const record of records)
    for (const name in record) if (!BOOKKEEPING.has(name) && isNumber(record[name])) members.add(name);
  return [...members]
    .filter((name) => !STANDARD.some((panel) => panel[source] === name))
    .slice(0, MOST_EXTRA_PANELS)
    .map((name) => ({ title: words(prefix + name), [source]: name, format: measure }));
}

/** @param {Measurement[]} records @param {string} member @param {(record: Json) => number} place @returns {Point[]} */
function toPoints(records, member, place) {
  return records
    .filter((record) => isNumber(record[member]))
    .map((record) => ({ x: place(record), y: record[member], step: record.step }))
    .filter(({ x }) => isNumber(x));
}

/**
 * The panels that have something to show.
 * @param {import("./history.js").JobHistory[]} histories @param {string} axis @param {boolean} compared
 * @returns {{panel: Panel, lines: Line[]}[]}
 */
export function fillPanels(histories, axis, compared) {
  const sources = histories.map((history) => ({
    name: history.job ? jobName(history.job) : history.id,
    place: history.placer(axis),
    step: history.steps(),
    evaluation: history.evaluations.map((record) => ({ ...record.metrics, ...record })),
  }));
  const kinds = /** @type {const} */ (["step", "evaluation"]);
  const extras = kinds.flatMap((kind) => extraPanels(sources.flatMap((source) => source[kind]), kind));
  return [...(compared ? COMPARED : STANDARD), ...extras]
    .map((panel) => ({
      panel,
      lines: sources.flatMap((source, job) => kinds.map((kind, index) => ({
        label: compared ? source.name : panel.step && panel.evaluation ? ["Training", "Evaluation"][index] : "",
        color: compared ? job : index,
        points: panel[kind] ? toPoints(source[kind], String(panel[kind]), source.place) : [],
        sparse: kind === "evaluation",
      }))).filter((line) => line.points.length),
    }))
    .filter(({ lines }) => lines.length);
}
