// The form's fields. Each edits one path of the spec, and an empty one leaves the server's default.
// Defaults and choices come from the server's schema of the spec.
import { h } from "../../lib/dom.js";
import { getPath, setPath } from "../../lib/spec.js";

/**
 * `kind` is "text" unless given. A field with `needs` shows only while that path, or its own, is set. `defaultOf`
 * names the path whose default it follows.
 * @typedef {{path: string, label: string, kind?: "number" | "lines" | "switch" | "choice", placeholder?: string,
 *            hint?: string, choices?: string[], suggestions?: string, wide?: boolean, needs?: string,
 *            defaultOf?: string}} Definition
 */

const PRECISION_FLAGS = ["bf16", "fp16", "tf32"];
const PRECISION = "args.bf16";
const QUANTIZATION = "quantization";
const QUANTIZATIONS = ["as stored", "4 bits", "4 bits, double"];

/** @type {[string, Definition[]][]} */
export const GROUPS = [
  ["Job", [
    { path: "name", label: "Name", wide: true, placeholder: "optional" },
    { path: "model", label: "Model", wide: true, suggestions: "models", placeholder: "distilbert/distilgpt2",
      hint: "A Hugging Face id, a folder on the server, or an earlier job." },
    { path: "lora", label: "Train a LoRA adapter only", kind: "switch", wide: true },
    { path: "lora.r", label: "Rank", kind: "number", needs: "lora" },
    { path: "lora.lora_alpha", label: "Alpha", kind: "number", needs: "lora" },
    { path: "lora.target_modules", label: "Modules", placeholder: "attention, or all-linear", needs: "lora" },
    { path: QUANTIZATION, label: "Base weights", kind: "choice", choices: QUANTIZATIONS, needs: "lora" },
  ]],
  ["Data", [
    { path: "train_dataset.path", label: "Training data", wide: true, suggestions: "uploads",
      hint: "Text, CSV, JSON or Parquet: upload or drop a file, or give a Hugging Face id or a path on the server." },
    { path: "train_dataset.name", label: "Config", placeholder: "a Hub dataset's default" },
    { path: "train_dataset.split", label: "Split", placeholder: "train" },
    { path: "eval_dataset.path", label: "Evaluation data", wide: true, suggestions: "uploads",
      placeholder: "optional" },
    { path: "eval_dataset.split", label: "Or hold out a share", kind: "number", placeholder: "such as 0.05" },
    { path: "train_dataset.text_field", label: "Text column", placeholder: "detected" },
    { path: "train_dataset.columns", label: "Or several columns",
      placeholder: '{"prompt": "question", "completion": "answer"}' },
    { path: "max_length", label: "Tokens per example", kind: "number", placeholder: "the model's context" },
    { path: "sample_prompts", label: "Sample prompts", kind: "lines", wide: true,
      hint: "One a line. The model continues them before training and at each evaluation." },
  ]],
  ["Training", [
    { path: "args.num_train_epochs", label: "Epochs", kind: "number" },
    { path: "args.max_steps", label: "Or steps", kind: "number" },
    { path: "args.effective_batch_size", label: "Examples per step", kind: "number",
      defaultOf: "args.per_device_train_batch_size" },
    { path: "args.learning_rate", label: "Learning rate", kind: "number" },
    { path: "args.lr_scheduler_type", label: "Schedule", kind: "choice" },
    { path: "args.warmup_steps", label: "Warm-up steps", kind: "number" },
    { path: "args.eval_strategy", label: "Evaluate before the end", kind: "choice", needs: "eval_dataset" },
    { path: "args.eval_steps", label: "Steps between evaluations", kind: "number", placeholder: "500",
      needs: "eval_dataset" },
  ]],
  ["Hardware", [
    { path: "device", label: "Device", kind: "choice" },
    { path: "workers", label: "Workers", kind: "number" },
    { path: PRECISION, label: "Precision", kind: "choice", choices: ["fp32", ...PRECISION_FLAGS],
      hint: "On a GPU, bf16 is many times faster than fp32." },
    { path: "sharding", label: "Sharding", kind: "choice" },
    { path: "memory_limit_bytes", label: "Bytes for each worker", kind: "number", placeholder: "what is free",
      hint: "Checking first tells whether it fits, on GPUs that are not here too." },
    { path: "priority", label: "Priority", kind: "number" },
  ]],
];

const FOR_COMMANDS = ["name", "device", "workers", "priority"];

/**
 * What is not a number is sent as typed, for the server to explain.
 * @param {string} text
 */
function numberOrText(text) {
  return Number.isFinite(Number(text)) ? Number(text) : text;
}

/**
 * A model's config and a list of modules are shown as JSON, so they are read back as JSON.
 * @param {string} text
 */
function jsonOrText(text) {
  try {
    return /^[[{]/.test(text) ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

/** @param {unknown} value */
function toText(value) {
  return value === undefined || value === null ? "" : typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {Definition} definition @param {Json} attributes */
function makeControl({ kind, choices = [], suggestions }, attributes) {
  if (kind === "choice") return h("select", attributes, choices.map((choice) => h("option", null, choice)));
  if (kind === "lines") return h("textarea", { ...attributes, rows: 2 });
  return h("input", { ...attributes, type: kind === "switch" ? "checkbox" : "text", list: suggestions });
}

export class Field {
  /** @param {Definition} definition */
  constructor(definition) {
    const { path, label, kind, placeholder, hint, wide } = definition;
    const id = `field-${path}`;
    this.definition = definition;
    this.control = makeControl(definition, { id, name: path, placeholder, "aria-describedby": `${id}-problem` });
    this.row = h("div", { class: "control" }, this.control);
    this.hint = h("small", null, hint);
    this.problem = h("p", { class: "problem", id: `${id}-problem`, role: "alert" });
    this.element = h("div", { class: ["field", wide && "wide", kind === "switch" && kind].filter(Boolean).join(" ") },
      h("label", { for: id }, label), this.row, this.hint, this.problem);
  }

  /** @param {Json} spec */
  read(spec) {
    const { control, definition: { path, kind, choices = [] } } = this;
    const value = getPath(spec, path);
    if (control instanceof HTMLInputElement && kind === "switch") control.checked = Boolean(value);
    else if (kind === "lines" && Array.isArray(value)) control.value = value.map(toText).join("\n");
    else control.value = toText(value) || choices[0] || "";
  }

  value() {
    const { control, definition: { path, kind } } = this;
    const text = control.value.trim();
    if (control instanceof HTMLInputElement && kind === "switch") return control.checked ? {} : undefined;
    if (!text || path === "name") return text || undefined;
    if (kind === "lines") return control.value.split("\n").filter(Boolean).map(jsonOrText);
    return kind === "number" ? numberOrText(text) : jsonOrText(text);
  }

  /** @param {Json} spec */
  write(spec) {
    const { path, needs } = this.definition;
    setPath(spec, path, this.value());
    if (needs === "lora" && !spec.lora) spec.lora = {}; // all defaults, but still on
    const evaluation = spec.eval_dataset;
    if (path.startsWith("eval_dataset") && evaluation && !evaluation.path && evaluation.split === undefined)
      delete spec.eval_dataset;
  }

  /** @param {Json} spec */
  appliesTo(spec) {
    const { path, needs } = this.definition;
    if (spec.command && !FOR_COMMANDS.includes(path)) return false;
    if (path.includes(".") && Array.isArray(spec[path.split(".")[0]])) return false; // a list is edited as JSON
    return !needs || Boolean(spec[needs]) || getPath(spec, path) !== undefined;
  }

  /** @param {string} text as if it were typed */
  enter(text) {
    this.control.value = text;
    this.control.dispatchEvent(new Event("input"));
  }

  /** @param {string} param the path that a refusal names */
  answersFor(param) {
    const { path, kind } = this.definition;
    const inside = kind !== "switch" && [".", "["].some((next) => param.startsWith(path + next));
    return inside || path === param || path === `${param}.path`;
  }

  /** @param {string} message empty for none */
  complain(message) {
    this.problem.textContent = message;
    this.control.setAttribute("aria-invalid", String(Boolean(message)));
  }
}

/** One choice for three flags. */
class PrecisionField extends Field {
  /** @param {Json} spec */
  read(spec) {
    this.control.value = PRECISION_FLAGS.find((flag) => getPath(spec, `args.${flag}`) === true) || "fp32";
  }

  /** @param {Json} spec */
  write(spec) {
    const chosen = this.control.value;
    for (const flag of PRECISION_FLAGS) setPath(spec, `args.${flag}`, flag === chosen || undefined);
    if (chosen === "fp32") setPath(spec, "args.tf32", false); // which tells the server that it is no oversight
  }
}

/** One choice for a name or an object. */
class QuantizationField extends Field {
  /** @param {Json} spec */
  read({ quantization }) {
    this.control.value = QUANTIZATIONS[!quantization ? 0 : quantization.bnb_4bit_use_double_quant ? 2 : 1];
  }

  /** @param {Json} spec */
  write(spec) {
    const level = QUANTIZATIONS.indexOf(this.control.value);
    const others = typeof spec.quantization === "object" ? spec.quantization : {};
    const settings = { ...others, bnb_4bit_quant_type: "nf4", bnb_4bit_use_double_quant: level === 2 };
    setPath(spec, QUANTIZATION, level ? settings : undefined);
  }
}

/** @param {Definition} definition @param {Json} specSchema */
export function makeField(definition, specSchema) {
  if (definition.path === PRECISION) return new PrecisionField(definition);
  if (definition.path === QUANTIZATION) return new QuantizationField(definition);
  const path = definition.defaultOf || definition.path;
  const schema = path.split(".").reduce((parent, name) => parent.properties[name], specSchema);
  /** @type {string[]} */
  const others = (schema.enum || []).filter((/** @type {unknown} */ choice) => choice && choice !== schema.default);
  const choices = schema.enum && [schema.default, ...others];
  return new Field({ placeholder: toText(schema.default) || undefined, choices, ...definition });
}
