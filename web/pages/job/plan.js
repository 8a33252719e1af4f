// What a job is going to do, in plain words.
import { h } from "../../lib/dom.js";
import { bytes, compact, count, isNumber, percent, plural, tick } from "../../lib/format.js";
import { subject } from "../../lib/job.js";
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

/** @param {Plan} plan */
function whatIsRead(plan) {
  const { num_examples: examples, num_tokens: tokens, num_target_tokens: targets, rows, max_length: most } = plan;
  const notes = rows && [
    rows.truncated > 0 && ` Cut at ${plural(most, "token")}: ${plural(rows.truncated, "row")}.`,
    rows.without_targets > 0 && ` Left out, with nothing to learn: ${plural(rows.without_targets, "row")}.`,
  ];
  const size = ` with ${plural(tokens, "token")}, of which ${percent(targets / tokens)} are trained on.`;
  return [bold(plural(examples, "example")), size, notes];
}

/** @param {Plan} plan @param {Json} spec */
function howMixed({ datasets = [], num_target_tokens: targets }, { train_dataset: given }) {
  if (datasets.length < 2) return [];
  return datasets.map((counts, index) => {
    const { path, repeat } = given[index];
    const share = percent(counts.num_target_tokens / targets);
    return [h("code", null, path), repeat > 1 && `, ${repeat} times over,`,
      ` gives ${plural(counts.num_examples, "example")} and ${share} of the trained tokens.`];
  });
}

/** @param {Plan} plan @param {Execution | null} execution */
function howBatched({ effective_batch_size: batch }, execution) {
  const opening = ["A step takes ", bold(plural(batch, "example"))];
  if (!execution || !execution.micro_batch_size || !execution.gradient_accumulation_steps)
    return [opening, ", whatever the hardware."];
  const { workers, micro_batch_size: size, gradient_accumulation_steps: rounds } = execution;
  const micro = `${count(rounds)} micro-batch${rounds === 1 ? "" : "es"}`;
  const bound = workers * rounds * size === batch ? "" : "up to ";
  return [opening, `: ${plural(workers, "worker")} × ${micro} of ${bound}${size}.`];
}

/** @param {Plan} plan @param {Json} args */
function howLong(plan, args) {
  const { total_steps: steps, steps_per_epoch: perEpoch, num_examples: examples, effective_batch_size: batch } = plan;
  const rest = examples % batch;
  const ending = args.dataloader_drop_last ? "An epoch leaves out" : "The last step of an epoch takes";
  const length = steps === perEpoch ? "" : ` of ${plural(perEpoch, "step")}`;
  const remainder = rest > 0 && ` ${ending} ${plural(rest, "example")}.`;
  const epochs = plural(Number((steps / perEpoch).toPrecision(3)), "epoch");
  return [bold(plural(steps, "step")), ` ${steps === 1 ? "makes" : "make"} ${epochs}${length}.`, remainder];
}

/** @param {Json} args */
function howFast({ learning_rate: rate, lr_scheduler_type: schedule, warmup_steps: steps, warmup_ratio: ratio }) {
  const warmup = schedule === "constant" ? 0 : steps || ratio;
  const span = warmup < 1 ? `${percent(warmup)} of the steps` : plural(warmup, "step");
  const start = warmup ? `rises for ${span} to` : "starts at";
  const path = schedule === "cosine" ? "along a cosine" : "in a line";
  const end = schedule.startsWith("constant") ? "stays there" : `falls to zero ${path}`;
  return `The learning rate ${start} ${tick(rate)} and ${end}.`;
}

/** @param {Plan} plan @param {Json} args */
function howJudged({ evaluation, total_steps: steps }, { eval_strategy: strategy, eval_steps: interval }) {
  if (!evaluation) return "There is no evaluation set.";
  const opening = `Evaluates on ${plural(evaluation.num_examples, "example")}`;
  if (!steps) return `${opening}, and does not train.`;
  if (strategy === "epoch") return `${opening} after each epoch.`;
  if (strategy !== "steps") return `${opening} at the end.`;
  return `${opening} every ${interval < 1 ? `${percent(interval)} of the way` : plural(interval, "step")}.`;
}

/** @param {Execution | null} execution */
function whereItRuns(execution) {
  if (!execution) return null;
  const { workers, device, precision, memory_bytes: memory } = execution;
  const place = device === "cuda" ? "GPUs" : device === "cpu" ? "the CPU" : device;
  return [execution.calculated && "Calculated for ", `${plural(workers, "worker")} on ${place}`,
    precision && `, in ${precision}`, isNumber(memory) && `, with ${bytes(memory)}${workers > 1 ? " each" : ""}`, ".",
    execution.sharding === "full" && workers > 1 && " They divide the weights and gradients between them."];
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
  if (plan && plan.total_steps)
    sentences.push(whatTrains(job, plan), whatIsRead(plan), ...howMixed(plan, spec), howBatched(plan, execution),
      howLong(plan, spec.args), howFast(spec.args));
  if (plan) sentences.push(howJudged(plan, spec.args));
  sentences.push(whereItRuns(execution), whatMemoryHolds(execution));
  const items = sentences.filter(Boolean).map((sentence) => h("li", null, sentence));
  return card("Plan",
    items.length ? h("ul", { class: "plan" }, items) : muted("There is none until the data has been read."));
}

/** @param {JobEvent[]} events */
export function renderExample(events) {
  const planned = events.find((event) => event.type === "plan");
  /** @type {{tokens: number, targets: number, segments: {text: string, tokens: number, trained: boolean}[]}} */
  const example = planned && planned.data.example;
  if (!example) return null;
  const shown = example.segments.reduce((sum, segment) => sum + segment.tokens, 0);
  return card("First example",
    h("pre", { class: "example", tabindex: 0 },
      example.segments.map(({ text, trained }) => h(trained ? "mark" : "span", null, text)),
      shown < example.tokens && "…"),
    muted("The model learns to predict the ", h("mark", null, "marked"),
      ` part: ${count(example.targets)} of ${plural(example.tokens, "token")}.`));
}
