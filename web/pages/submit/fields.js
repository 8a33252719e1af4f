// The form's fields. Each edits one path of the spec, and an empty one leaves the server's default.
// Defaults and choices come from the server's schema of the spec.
import { h, patch } from "../../lib/dom.js";
import { getPath, setPath, toText } from "../../lib/spec.js";
import { score, taskName, taskOf, TASKS, writesText } from "../../lib/tasks.js";
import { PRECISION_FLAGS, QUANTIZATIONS } from "./groups.js";

/** @typedef {import("./groups.js").Definition} Definition */

const GENERATES = "args.predict_with_generate";
const FOR_COMMANDS = ["name", "device", "workers", "priority", "webhook", "tensorboard"];
// A clone spells these out, with values that another task would refuse.
const OF_ONE_TASK = [
  "args.beta", "args.loss_type", "args.loss_weights", "args.label_smoothing", "args.metric_for_best_model",
  "args.greater_is_better", "args.completion_only_loss", "assistant_only_loss", GENERATES,
  "args.generation_max_new_tokens",
];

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
    this.placeholder = placeholder || "";
    this.control = makeControl(definition, { id, name: path, placeholder, "aria-describedby": `${id}-problem` });
    this.row = h("div", { class: "control" }, this.control);
    this.hint = h("small", null, hint);
    this.problem = h("p", { class: "problem", id: `${id}-problem`, role: "alert" });
    this.element = h("div", { class: ["field", wide && "wide", kind === "switch" && kind].filter(Boolean).join(" ") },
      h("label", { for: id }, label), this.row, this.hint, this.problem);
  }

  /** @param {Json} spec */
  read(spec) {
    const { control, definition: { path, kind, choices = [], placeholders } } = this;
    const value = getPath(spec, path);
    if (placeholders) control.setAttribute("placeholder", placeholders[taskName(spec)] || this.placeholder);
    if (control instanceof HTMLInputElement && kind === "switch") control.checked = Boolean(value);
    else if (kind === "lines" && Array.isArray(value)) control.value = value.map(toText).join("\n");
    else control.value = toText(value) || choices[0] || "";
  }

  value() {
    const { control, definition: { path, kind } } = this;
    const text = control.value.trim();
    if (control instanceof HTMLInputElement && kind === "switch")
      return !control.checked ? undefined : path === "lora" ? {} : true;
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
    const { path, needs, tasks } = this.definition;
    if (spec.command && !FOR_COMMANDS.includes(path)) return false;
    if (path.includes(".") && Array.isArray(spec[path.split(".")[0]])) return false; // a list is edited as JSON
    const isSet = !["", "[]", "false"].includes(toText(getPath(spec, path)));
    return isSet || ((!needs || Boolean(getPath(spec, needs))) && (!tasks || tasks.includes(taskName(spec))));
  }

  /**
   * Whether a change of the other field can change this one's value or form.
   * @param {Field} other
   */
  follows(other) {
    return other !== this && [this.definition.needs, "task"].includes(other.definition.path);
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
    setPath(spec, "quantization", level ? settings : undefined);
  }
}

/**
 * Gives a choice its options. A value that was typed as JSON is among them, whatever it is.
 * @param {Field} field @param {string[]} values @param {string} chosen @param {(value: string) => string} [name]
 */
function offer({ control }, values, chosen, name = (value) => value) {
  const options = values.map((value) => h("option", { value }, name(value)));
  patch(control, options, chosen && !values.includes(chosen) && h("option", { value: chosen }, chosen));
  control.value = chosen || values[0];
}

class TaskField extends Field {
  /** @param {Json} spec */
  read(spec) {
    offer(this, Object.keys(TASKS), toText(spec.task), (task) => TASKS[task].title);
  }

  /** @param {Json} spec */
  write(spec) {
    if (this.control.value !== taskName(spec)) for (const path of OF_ONE_TASK) setPath(spec, path, undefined);
    super.write(spec);
    if (!writesText(spec)) setPath(spec, "export.gguf", undefined);
  }
}

/** What only has a meaning with it goes off with it. */
class GenerationField extends Field {
  /** @param {Json} spec */
  write(spec) {
    super.write(spec);
    const unset = [this.value() ? "save_predictions" : "args.generation_max_new_tokens"]; // a clone spells them out
    if (!this.value() && getPath(spec, "args.metric_for_best_model") === "exact_match")
      unset.push("args.metric_for_best_model", "args.greater_is_better");
    for (const path of unset) setPath(spec, path, undefined);
  }
}

/** On by default where answers are generated. */
class PredictionsField extends Field {
  /** @param {Json} spec */
  read(spec) {
    super.read({ save_predictions: getPath(spec, GENERATES), ...spec });
  }

  /** @param {Json} spec */
  write(spec) {
    setPath(spec, "save_predictions", getPath(spec, GENERATES) ? Boolean(this.value()) : this.value());
  }

  /** @param {Field} other */
  follows(other) {
    return super.follows(other) || other.definition.path === GENERATES;
  }
}

class GgufField extends Field {
  /** @param {Json} spec */
  read(spec) {
    const { path, choices = [] } = this.definition;
    offer(this, ["", ...choices], toText(getPath(spec, path)), (type) => type || "none");
  }
}

/** One of DPO's losses. A list of them, and its weights, are typed as JSON. */
class LossField extends Field {
  /** @param {Json} spec */
  read(spec) {
    const losses = [getPath(spec, this.definition.path)].flat();
    offer(this, this.definition.choices || [], toText(losses.length === 1 ? losses[0] : losses));
  }

  /** @param {Json} spec */
  write(spec) {
    super.write(spec);
    if (!Array.isArray(this.value())) setPath(spec, "args.loss_weights", undefined);
  }
}

/** One of the task's scores. */
class ScoreField extends Field {
  /** @param {Json} spec */
  read(spec) {
    const members = taskOf(spec).scores
      .filter((member) => member !== "exact_match" || getPath(spec, GENERATES));
    offer(this, members, toText(getPath(spec, this.definition.path)), (member) => score(member, spec).name);
  }

  /** @param {Field} other */
  follows(other) {
    return super.follows(other) || other.definition.path === GENERATES;
  }

  /** @param {Json} spec */
  write(spec) {
    super.write(spec);
    setPath(spec, "args.greater_is_better", undefined); // a clone has that of its own score
  }
}

/** @type {Record<string, typeof Field>} */
const SPECIAL_FIELDS = {
  "task": TaskField,
  "quantization": QuantizationField,
  "args.bf16": PrecisionField,
  "args.loss_type": LossField,
  "args.metric_for_best_model": ScoreField,
  [GENERATES]: GenerationField,
  "save_predictions": PredictionsField,
  "export.gguf": GgufField,
};

/** @param {Definition} definition @param {Json} specSchema */
export function makeField(definition, specSchema) {
  const path = definition.defaultOf || definition.path;
  const schema = path.split(".").reduce((parent, name) => parent.properties[name], specSchema);
  const known = [schema.default, schema.enum || schema.examples].flat();
  const choices = definition.kind === "choice" ? [...new Set(known.filter(Boolean))] : undefined;
  const Kind = SPECIAL_FIELDS[definition.path] || Field;
  return new Kind({ placeholder: toText(schema.default) || undefined, choices, ...definition });
}
