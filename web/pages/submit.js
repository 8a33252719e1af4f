// The fields and the JSON beside them are two views of one spec. Only the server judges it.
import { api, ApiError, jobPath } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { jobName } from "../lib/job.js";
import { poll, unlessMissing } from "../lib/poll.js";
import { link } from "../lib/route.js";
import { mayWrite } from "../lib/session.js";
import { isObject, setPath, withoutUnset } from "../lib/spec.js";
import { taskName } from "../lib/tasks.js";
import { card, muted, notFound } from "../lib/widgets.js";
import { makeField } from "./submit/fields.js";
import { GROUPS } from "./submit/groups.js";
import { acceptUploads } from "./submit/upload.js";

/** @typedef {import("./submit/fields.js").Field} Field */

const DATASETS = ["train_dataset", "eval_dataset"];
const BF16_CAPABILITY = 8;

/**
 * What was typed outlives a visit to another page.
 * @type {Json | null}
 */
let draft = null;

/**
 * The fields address a dataset as an object.
 * @param {Json} spec
 */
function withDatasetObjects(spec) {
  for (const name of DATASETS) if (typeof spec[name] === "string") spec[name] = { path: spec[name] };
  return spec;
}

/** @param {Job} job */
function cloneOf(job) {
  const spec = withoutUnset(job.spec);
  // A sweep is the jobs that were submitted together. What was only checked is yet to be submitted, as it stands.
  if (!spec.dry_run) setPath(spec, "metadata.sweep", undefined);
  delete spec.dry_run;
  if (spec.args && spec.args.max_steps < 0) delete spec.args.max_steps;
  return spec;
}

/**
 * The start of a spec that goes on from a checkpoint. A LoRA job's holds only an adapter, which needs the same base.
 * @param {Job} job @param {string} step @param {Json} fresh @returns {Json}
 */
function continuationOf({ id, spec }, step, fresh) {
  const task = taskName(spec) === "causal_lm" ? null : spec.task;
  if (!spec.lora) return withoutUnset({ task, model: `${id}@${step}`, ...fresh });
  const { model, model_config: config, quantization } = spec;
  const next = { task, model, model_config: config, quantization, lora: { from: `${id}@${step}` }, ...fresh };
  if (isObject(model)) setPath(next, "args.seed", spec.args.seed); // which makes the fresh weights
  return withoutUnset(next);
}

/**
 * Where there are GPUs, a new job starts out in the precision that they are fastest in.
 * @param {Device[]} devices @returns {Json}
 */
function newSpec(devices) {
  const gpus = devices.filter((device) => device.type === "cuda");
  const hasOldGpu = gpus.some((gpu) => Number(gpu.compute_capability) < BF16_CAPABILITY);
  return gpus.length ? { args: { [hasOldGpu ? "fp16" : "bf16"]: true } } : {};
}

class SpecForm {
  /** @param {Json} spec @param {Json} schema @param {AbortSignal} signal */
  constructor(spec, schema, signal) {
    this.spec = spec;
    this.pending = 0;
    this.submissionKey = "";
    this.json = h("textarea", { class: "json", "aria-label": "The spec as JSON", oninput: () => this.editJson() });
    this.problem = h("p", { class: "problem", role: "alert" });
    this.buttons = [
      h("button", { class: "primary" }, "Start the job"),
      h("button", { type: "button", onclick: () => this.submit({ dry_run: true }) }, "Check it first"),
    ];
    const groups = GROUPS.map(([title, members]) => ({ title, fields: members.map((one) => makeField(one, schema)) }));
    this.fields = groups.flatMap(({ fields }) => fields);
    this.groups = groups.map(({ title, fields }) =>
      card(title, h("div", { class: "fields" }, fields.map((field) => field.element))));
    for (const field of this.fields) {
      field.read(spec);
      field.control.oninput = field.control.onchange = () => this.takeField(field);
      if (field.definition.suggestions === "uploads") acceptUploads(field, (change) => this.hold(change), signal);
    }
    this.element = h("form", { class: "columns submit", autocomplete: "off", spellcheck: "false" },
      h("div", { class: "stack" }, this.groups),
      h("aside", null, card("Spec", muted("Any other setting can be typed here."), this.json, this.problem,
        h("div", { class: "toolbar" }, this.buttons),
        muted("A check reads the model and the data, and shows the plan, without training."))));
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.submit({});
    };
    this.showJson();
    this.changed();
  }

  showJson() {
    this.json.value = JSON.stringify(this.spec, null, 2);
  }

  /** Sending the same spec twice, as after a lost reply, makes one job. */
  changed() {
    this.submissionKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.problem.textContent = "";
    for (const field of this.fields) field.element.hidden = !field.appliesTo(this.spec);
    for (const group of this.groups) group.hidden = !group.querySelector(".field:not([hidden])");
  }

  /** @param {Field} field */
  takeField(field) {
    field.write(this.spec);
    draft = this.spec;
    field.complain("");
    for (const other of this.fields.filter((each) => each.follows(field))) {
      other.read(this.spec);
      other.complain("");
    }
    this.showJson();
    this.changed();
  }

  /** @returns {boolean} whether it is a JSON object */
  takeJson() {
    try {
      const spec = JSON.parse(this.json.value);
      if (!isObject(spec)) throw new SyntaxError("A spec is a JSON object");
      draft = this.spec = withDatasetObjects(spec);
    } catch (error) {
      this.problem.textContent = /** @type {Error} */ (error).message;
      return false;
    }
    for (const field of this.fields) {
      field.read(this.spec);
      field.complain("");
    }
    return true;
  }

  editJson() {
    if (this.takeJson()) this.changed();
  }

  /**
   * The buttons rest while anything is on its way to the server.
   * @param {number} change
   */
  hold(change) {
    this.pending += change;
    for (const button of this.buttons) button.disabled = this.pending > 0;
  }

  /**
   * Each fault goes to the field that it names, or else below the JSON.
   * @param {Fault[]} faults
   */
  complain(faults) {
    const visible = this.fields.filter(({ element }) => !element.hidden);
    const owners = faults.map(({ param }) => visible.find((field) => field.answersFor(param || "")));
    /** @param {Field | undefined} field */
    const messages = (field) => faults.filter((_, index) => owners[index] === field).map(({ message }) => message);
    const faulty = visible.filter((field) => owners.includes(field));
    for (const field of faulty) field.complain(messages(field).join("\n"));
    const labels = faulty.map(({ definition }) => definition.label).join(", ");
    const pointer = faults.length > 1 && faulty.length > 0 ? [`Correct the marked fields: ${labels}.`] : [];
    this.problem.textContent = [...pointer, ...messages(undefined)].join("\n");
    (faulty.length ? faulty[0].control : this.json).focus();
  }

  /** @param {Json} extras */
  async submit(extras) {
    const key = `${this.submissionKey}-${extras.dry_run ? "check" : "start"}`;
    if (!this.takeJson() || !(await mayWrite())) return;
    this.hold(1);
    try {
      const job = await api.post("jobs", { ...this.spec, ...extras }, { "Idempotency-Key": key });
      if (!extras.dry_run) draft = null;
      location.hash = link(["jobs", job.id]);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.complain(error.faults);
    } finally {
      this.hold(-1);
    }
  }
}

/**
 * Earlier uploads and results, for the fields to suggest.
 * @param {AbortSignal} signal
 */
async function fetchSuggestions(signal) {
  /** @type {[List<Upload>, List<Job>]} */
  const [files, jobs] = await Promise.all([
    api.get("files", { limit: 100 }, signal),
    api.get("jobs", { state: "succeeded", limit: 30 }, signal),
  ]);
  const models = jobs.data.filter((job) => job.kind === "train" && job.artifacts_path);
  return [
    h("datalist", { id: "uploads" },
      files.data.map((file) => h("option", { value: file.id }, `${file.filename}, ${bytes(file.bytes)}`))),
    h("datalist", { id: "models" }, models.map((job) => h("option", { value: job.id }, jobName(job)))),
  ];
}

/** @type {Page} */
export function submitPage(root, { query }, signal) {
  const [from, step, model] = ["from", "step", "model"].map((name) => query.get(name));
  const loaded = new AbortController();
  signal.addEventListener("abort", () => loaded.abort());
  document.title = "New job · Lockstep";
  poll(loaded.signal, async () => {
    const [source, suggestions, devices, schema] = await Promise.all([
      from && unlessMissing(api.get(jobPath(from), {}, signal)),
      fetchSuggestions(signal),
      api.get("devices", {}, signal),
      api.specSchema(signal),
    ]);
    loaded.abort();
    if (from && !source) {
      patch(root, notFound("There is no such job to clone."));
      return;
    }
    const fresh = newSpec(devices.data);
    const spec = source && step ? continuationOf(source, step, fresh)
      : source ? cloneOf(source)
      : model ? { model, ...fresh }
      : draft || fresh;
    const form = new SpecForm(spec, schema, signal);
    const origin = source && [", from ", step && `step ${step} of `, jobName(source)];
    root.append(h("h1", null, "New job", origin), form.element, ...suggestions);
  });
}
