// What a job is going to do, in plain words.
import { h } from "../../lib/dom.js";
import { bytes, compact, count, isNumber, percent, plural, tick } from "../../lib/format.js";
import { subject } from "../../lib/job.js";
import { decidingScore, taskName, taskOf } from "../../lib/tasks.js";
import { card, muted } from "../../lib/widgets.js";

/** @param {string} text */
function bold(text) {
  return h("b", null, text);
}

/** @param {Job} job @param {Plan} plan */
function whatTrains(job, plan) {
  const all = `${compact(plan.parameters)} parameters of ${subject(job)}`;
  const share = percent(plan.trainable_parameters / plan.parameters);
  return job.spec.lora
    ? ["Trains a ", bold("LoRA adapter"), `: ${compact(plan.trainable_parameters)} (${share}) of the ${all}.`,
      job.spec.quantization && " The base is kept in 4 bits."]
    : [`Trains all ${all}.`];
}

/** @param {Plan} plan @param {Json} spec */
function whatIsLearned({ labels, fresh_head: fresh }, spec) {
  const head = fresh ? "a new head" : "its own head";
  if (labels) return ["It tells ", bold(plural(labels.length, "label")), ` apart, with ${head}.`];
  if (taskName(spec) !== "dpo") return null;
  const { loss_type: losses, beta } = spec.args;
  return ["It learns preferences by ", bold("DPO"), `, with the ${[losses].flat().join(" + ")} loss and a beta of `,
    `${tick(beta)}. The reference is the model as the job starts.`];
}

/** @param {Plan} plan @param {string} unit */
function whatIsRead(plan, unit) {
  const { num_examples: examples, num_tokens: tokens, num_target_tokens: targets, rows, max_length: most } = plan;
  const notes = rows && [
    rows.truncated > 0 && ` Cut at ${plural(most, "token")}: ${plural(rows.truncated, "row")}.`,
    rows.without_targets > 0 && ` Left out, with nothing to learn: ${plural(rows.without_targets, "row")}.`,
  ];
  const trained = plan.labels ? "" : `, of which ${percent(targets / tokens)} are trained on`;
  return [bold(plural(examples, unit)), ` with ${plural(tokens, "token")}${trained}.`, notes];
}

/** @param {Plan} plan @param {Json} spec */
function howMixed({ datasets = [], num_target_tokens: targets, labels }, spec) {
  if (datasets.length < 2) return [];
  return datasets.map((counts, index) => {
    const { path, repeat } = spec.train_dataset[index];
    const share = percent(counts.num_target_tokens / targets);
    return [h("code", null, path), repeat > 1 && `, ${repeat} times over,`,
      ` gives ${plural(counts.num_examples, taskOf(spec).unit)}`,
      labels ? "." : ` and ${share} of the trained tokens.`];
  });
}

/** @param {Plan} plan @param {Execution | null} execution @param {string} unit */
function howBatched({ effective_batch_size: batch }, execution, unit) {
  const opening = ["A step takes ", bold(plural(batch, unit))];
  if (!execution || !execution.micro_batch_size || !execution.gradient_accumulation_steps)
    return [opening, ", whatever the hardware."];
  const { workers, micro_batch_size: size, gradient_accumulation_steps: rounds } = execution;
  const micro = `${count(rounds)} micro-batch${rounds === 1 ? "" : "es"}`;
  const bound = workers * rounds * size === batch ? "" : "up to ";
  return [opening, `: ${plural(workers, "worker")} × ${micro} of ${bound}${size}.`];
}

/** @param {Plan} plan @param {Json} args @param {string} unit */
function howLong(plan, args, unit) {
  const { total_steps: steps, steps_per_epoch: perEpoch, num_examples: examples, effective_batch_size: batch } = plan;
  const rest = examples % batch;
  const ending = args.dataloader_drop_last ? "An epoch leaves out" : "The last step of an epoch takes";
  const length = steps === perEpoch ? "" : ` of ${plural(perEpoch, "step")}`;
  const remainder = rest > 0 && ` ${ending} ${plural(rest, unit)}.`;
  const epochs = plural(Number((steps / perEpoch).toPrecision(3)), "epoch");
  return [bold(plural(steps, "step")), ` ${steps === 1 ? "makes" : "make"} ${epochs}${length}.`, remainder];
}

/** @param {Json} args */
function afterWarmup({ learning_rate: rate, lr_scheduler_type: schedule, lr_scheduler_kwargs: given }) {
  if (schedule.startsWith("constant")) return "stays there";
  const options = given || {};
  const floor = options.min_lr || rate * (options.min_lr_rate || options.min_lr_ratio || 0);
  const end = floor ? tick(floor) : "zero";
  if (schedule === "warmup_stable_decay")
    return `stays there until it falls to ${end} in ${plural(options.num_decay_steps, "step")}`;
  if (schedule === "linear") return "falls to zero in a line";
  return isNumber(options.num_cycles) && options.num_cycles !== 0.5
    ? `follows ${plural(options.num_cycles, "period")} of a cosine whose low is ${end}`
    : `falls to ${end} along a cosine`;
}

/** @param {Json} args */
function howFast(args) {
  const warmup = args.lr_scheduler_type === "constant" ? 0 : args.warmup_steps || args.warmup_ratio;
  const span = warmup < 1 ? `${percent(warmup)} of the steps` : plural(warmup, "step");
  const start = warmup ? `rises for ${span} to` : "starts at";
  return `The learning rate ${start} ${tick(args.learning_rate)} and ${afterWarmup(args)}.`;
}

/** @param {Plan} plan @param {Json} args @param {string} unit */
function howJudged({ evaluation, total_steps: steps }, { eval_strategy: strategy, eval_steps: interval }, unit) {
  if (!evaluation) return "There is no evaluation set.";
  const opening = `Evaluates on ${plural(evaluation.num_examples, unit)}`;
  if (!steps) return `${opening}, and does not train.`;
  if (strategy === "epoch") return `${opening} after each epoch.`;
  if (strategy !== "steps") return `${opening} at the end.`;
  return `${opening} every ${interval < 1 ? `${percent(interval)} of the way` : plural(interval, "step")}.`;
}

/** @param {Json} args */
function howAnswersAreJudged({ predict_with_generate: generates }) {
  return generates && ["Each evaluation also writes every answer, and counts the ", bold("exact matches"), "."];
}

/** @param {Json} spec */
function whenItStops(spec) {
  const { early_stopping_patience: patience, early_stopping_threshold: threshold } = spec.args;
  const evaluations = patience === 1 ? "an evaluation does" : `${count(patience)} evaluations in a row do`;
  return patience > 0 && [`It stops early once ${evaluations} not improve the ${decidingScore(spec).name}`,
    threshold > 0 && ` by more than ${tick(threshold)}`, "."];
}

/** @param {Execution | null} execution */
function whereItRuns(execution) {
  if (!execution) return null;
  const { workers, device, precision, memory_bytes: memory } = execution;
  const place = device === "cuda" ? "GPUs" : device === "cpu" ? "the CPU" : device;
  return [execution.calculated && "Calculated for ", `${plural(workers, "worker")} on ${place}`,
    precision && `, in ${precision}`, isNumber(memory) && `, with ${bytes(memory)}${workers > 1 ? " each" : ""}`, ".",
    execution.sharding === "full" && workers > 1 && " They divide the weights and gradients between them.",
    execution.shared_prefixes && " Where examples begin alike, those tokens are computed once."];
}

/** @param {Execution | null} execution */
function whatMemoryHolds(execution) {
  if (!execution || !execution.memory) return null;
  const { memory, fits, memory_limit_bytes: limit } = execution;
  const kinds = Object.entries(memory).filter(([, size]) => size).map(([kind, size]) => `${kind} ${bytes(size)}`);
  return [`Memory: ${kinds.join(", ")}.`,
    isNumber(limit) && [" That ", bold(fits ? "fits" : "does not fit"), ` in ${bytes(limit)}.`]];
}

/**
 * A user's program has no plan but what it reports.
 * @param {Job} job
 */
function whatWasReported(job) {
  const { num_examples: examples, effective_batch_size: batch, total_steps: steps } = job.progress;
  return [
    ["Runs ", h("code", null, subject(job))],
    examples && ["It reports ", bold(plural(examples, "example")), "."],
    batch && ["A step takes ", bold(plural(batch, "example")), ", over all ranks."],
    steps && ["It plans ", bold(plural(steps, "step")), "."],
  ];
}

/** @param {Job} job */
export function renderPlan(job) {
  const { plan, execution, spec } = job;
  /** @type {Child[]} */
  const sentences = [];
  if (job.kind === "command") sentences.push(...whatWasReported(job));
  const { unit } = taskOf(spec);
  if (plan && plan.total_steps)
    sentences.push(whatTrains(job, plan), whatIsLearned(plan, spec), whatIsRead(plan, unit), ...howMixed(plan, spec),
      howBatched(plan, execution, unit), howLong(plan, spec.args, unit), howFast(spec.args));
  if (plan) sentences.push(howJudged(plan, spec.args, unit), howAnswersAreJudged(spec.args), whenItStops(spec));
  sentences.push(whereItRuns(execution), whatMemoryHolds(execution));
  const items = sentences.filter(Boolean).map((sentence) => h("li", null, sentence));
  return card("Plan",
    items.length ? h("ul", { class: "plan" }, items) : muted("There is none until the data has been read."));
}
