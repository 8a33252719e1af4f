// Making a job's result anew: from which weights, in what form, and how it went.
import { api, jobPath } from "../../lib/api.js";
import { ask } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { isIdle } from "../../lib/job.js";
import { writesText } from "../../lib/tasks.js";
import { field, muted, notice } from "../../lib/widgets.js";
import { changeButton } from "./actions.js";

const DTYPES = [["fp32", "fp32, exactly as trained"], ["bf16", "bf16, half the size"], ["fp16", "fp16, half the size"]];
const GGUF_TYPES = [["", "None"], ["f16", "f16"], ["bf16", "bf16"], ["q8_0", "q8_0, about half the size of f16"]];

/** @param {string} name @param {string[][]} choices each a value and its text @param {string | null} chosen */
function select(name, choices, chosen) {
  return h("select", { name },
    choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

/** @param {Job} job @param {number} step */
function askForForm({ id, spec, artifacts_path: present }, step) {
  const { dtype = null, gguf = null } = spec.export || {};
  return ask({
    title: `Export step ${count(step)}`,
    body: [
      spec.lora && h("label", { class: "tick" },
        h("input", { type: "checkbox", name: "merge", checked: spec.lora.merge }),
        "Merge the adapter into the base, for a whole model"),
      field("Weights", select("dtype", DTYPES, dtype)),
      writesText(spec) && field("GGUF", select("gguf", GGUF_TYPES, gguf),
        "Adds model.gguf and a Modelfile, for llama.cpp and Ollama."),
      present && muted("It replaces this job's present result."),
    ],
    confirm: "Export",
    dismiss: "Cancel",
    act: (form) => api.post(jobPath(id, "export"),
      { step, merge: form.has("merge"), dtype: form.get("dtype"), gguf: form.get("gguf") || null }),
  });
}

/** @param {Job} job @param {number} step @param {string} label */
export function exportButton(job, step, label) {
  const obstacle = !isIdle(job) ? "Pause the job first" : job.pending_export && "An export is under way";
  return changeButton(label, () => askForForm(job, step), { disabled: Boolean(obstacle), title: obstacle });
}

/** @param {Job} job @param {JobEvent[]} events */
export function exportNotice({ pending_export: pending }, events) {
  if (pending)
    return notice("info", `Exporting step ${count(pending.step)}`, h("progress", { "aria-label": "Export" }));
  const last = events.filter((event) => event.type === "export").pop();
  return last && notice(last.data.error ? "bad" : "info", last.message);
}
