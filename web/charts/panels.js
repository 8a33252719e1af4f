// Which charts there are, and their lines.
import { count, isNumber, measure, percent, words } from "../lib/format.js";
import { jobName } from "../lib/job.js";
import { score, TOKEN_ACCURACY, writesText } from "../lib/tasks.js";

/** @typedef {import("./history.js").JobHistory} JobHistory */
/** @typedef {"step" | "evaluation"} Source */
/**
 * A chart of one `member` of the records. A `noisy` one is smoothed, and unless it is `linear` can have a logarithmic
 * scale. One that `expectsBoth` sources has its labels and its title before the first evaluation arrives.
 * @typedef {{member: string, name: string, format: (value: number) => string, expectsBoth?: boolean, noisy?: boolean,
 *            linear?: boolean, fromZero?: boolean}} Subject
 * @typedef {Subject & {title: string, sources: Source[]}} Panel
 * @typedef {{name: string, place: (record: Json) => number, step: Json[], evaluation: Json[]}} Records
 */

/** @type {Source[]} */
const SOURCES = ["step", "evaluation"];
const REWARDS = ["reward_margin", "reward_accuracy", "reward_chosen", "reward_rejected"];

/** @type {Subject[]} */
const STANDARD = [
  { ...score("loss"), expectsBoth: true, noisy: true },
  ...REWARDS.map((member) => ({ ...score(member), expectsBoth: true, noisy: true, linear: true })),
  score("exact_match"),
  { ...TOKEN_ACCURACY, member: "token_accuracy" },
  score("accuracy"),
  score("f1"),
  { member: "learning_rate", name: "learning rate", fromZero: true, format: measure },
  { member: "grad_norm", name: "gradient norm", noisy: true, format: measure },
  { member: "tokens_per_second", name: "tokens per second", noisy: true, fromZero: true, format: count },
  { member: "computed_share", name: "share of tokens computed", fromZero: true, format: percent },
];

const BOOKKEEPING = {
  step: new Set([
    "id", "attempt", "time", "step", "epoch", "total_steps", "num_examples", "batch_examples", "batch_tokens",
    "batch_target_tokens", "batch_computed_tokens", "examples_seen", "tokens_seen", "target_tokens_seen",
    "effective_batch_size", "micro_batch_size", "workers",
  ]),
  evaluation: new Set([
    "id", "attempt", "time", "step", "epoch", "perplexity", "examples", "tokens", "target_tokens", "seconds",
    "runtime", "samples_per_second", "steps_per_second", "model_preparation_time", // Transformers' timings
  ]),
};
const MOST_OWN_PANELS = 64;

/**
 * An evaluation with a program's own metrics among its members. Transformers calls the evaluation's X `eval_X`, and
 * here it becomes X, so that it shares a chart with the X of training.
 * @param {Measurement} record @returns {Json}
 */
function withOwnMetrics(record) {
  const own = new Map(Object.entries(record.metrics || {}));
  const renamed = [...own].map(([name, value]) => {
    const bare = name.replace(/^eval_(?=.)/, "");
    return [own.has(bare) ? name : bare, value];
  });
  return Object.fromEntries([...renamed, ...Object.entries(record).filter(([, value]) => value !== null)]);
}

/**
 * A language model's accuracy does not belong on one chart with a classifier's.
 * @param {JobHistory} history @returns {Json[]}
 */
function evaluationsOf({ job, evaluations }) {
  const records = evaluations.map(withOwnMetrics);
  if (!job || !writesText(job.spec)) return records;
  return records.map(({ accuracy, ...others }) => ({ ...others, token_accuracy: accuracy }));
}

/**
 * What shared prefixes spare gets a chart once they have spared anything.
 * @param {JobHistory} history @returns {Json[]}
 */
function stepsOf(history) {
  /** @type {Json[]} */
  const steps = history.steps();
  if (!steps.some((step) => step.batch_computed_tokens < step.batch_tokens)) return steps;
  return steps.map((step) => ({ ...step, computed_share: step.batch_computed_tokens / step.batch_tokens }));
}

/**
 * The numbers that a user's own program reports.
 * @param {Records[]} jobs @returns {Subject[]}
 */
function ownSubjects(jobs) {
  /** @type {Set<string>} */
  const members = new Set();
  for (const source of SOURCES)
    for (const record of jobs.flatMap((job) => job[source]))
      for (const name in record) if (!BOOKKEEPING[source].has(name) && isNumber(record[name])) members.add(name);
  return [...members]
    .filter((member) => !STANDARD.some((subject) => subject.member === member))
    .slice(0, MOST_OWN_PANELS)
    .map((member) => ({ member, name: member.replace(/_/g, " ").trim() || member, format: measure }));
}

/**
 * Several jobs' training and evaluation would be too many lines for one chart.
 * @param {Subject} subject @param {Records[]} jobs @param {boolean} compared @returns {Panel[]}
 */
function panelsOf(subject, jobs, compared) {
  const present = SOURCES.filter((source) => subject.expectsBoth ||
    jobs.some((job) => job[source].some((record) => isNumber(record[subject.member]))));
  return (compared ? present.map((source) => [source]) : [present]).map((sources) => ({
    ...subject,
    sources,
    title: sources.includes("step") ? words(subject.name) : `Evaluation ${subject.name}`,
  }));
}

/**
 * A chart is known by its title, and a program may call its metrics "Loss", or both "a b" and "a_b".
 * @param {Panel[]} panels
 */
function withDistinctTitles(panels) {
  const taken = new Set();
  return panels.map((panel) => {
    let { title } = panel;
    while (taken.has(title)) title += ` (${panel.member})`;
    taken.add(title);
    return { ...panel, title };
  });
}

/** @param {Json[]} records @param {string} member @param {(record: Json) => number} place @returns {Point[]} */
function toPoints(records, member, place) {
  return records
    .filter((record) => isNumber(record[member]))
    .map((record) => ({ x: place(record), y: record[member], step: record.step }))
    .filter(({ x }) => isNumber(x));
}

/**
 * The panels that have something to show.
 * @param {JobHistory[]} histories @param {JobHistory[]} background @param {string} axis @param {boolean} compared
 * @returns {{panel: Panel, lines: Line[]}[]}
 */
export function fillPanels(histories, background, axis, compared) {
  const jobs = [...histories, ...background].map((history) => ({
    name: history.job ? jobName(history.job) : history.id,
    place: history.placer(axis),
    step: stepsOf(history),
    evaluation: evaluationsOf(history),
  }));
  const panels = [...STANDARD, ...ownSubjects(jobs)].flatMap((subject) => panelsOf(subject, jobs, compared));
  return withDistinctTitles(panels.filter(({ sources }) => sources.length))
    .map((panel) => ({
      panel,
      lines: jobs.flatMap((job, index) => panel.sources.map((source) => ({
        label: compared ? job.name : panel.sources.length < 2 ? "" : source === "step" ? "Training" : "Evaluation",
        color: compared ? index : SOURCES.indexOf(source),
        points: toPoints(job[source], panel.member, job.place),
        sparse: source === "evaluation",
        faint: index >= histories.length,
      }))).filter((line) => line.points.length),
    }))
    .filter(({ lines }) => lines.length);
}
