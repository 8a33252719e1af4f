import { api, ApiError, jobPath } from "../../lib/api.js";
import { ask } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { hasEnded, isIdle, jobName } from "../../lib/job.js";
import { refresh } from "../../lib/poll.js";
import { link } from "../../lib/route.js";
import { mayWrite } from "../../lib/session.js";
import { field } from "../../lib/widgets.js";

/**
 * A button that signs in if need be, acts, and shows a refusal.
 * @param {string} label @param {() => Promise<unknown>} act @param {Json} [attributes]
 */
export function changeButton(label, act, attributes = {}) {
  const onclick = async () => {
    try {
      if (await mayWrite()) await act();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      ask({ title: `${label} failed`, body: h("p", null, error.message) });
    }
    refresh();
  };
  return h("button", { "data-key": label, onclick, ...attributes }, label);
}

/** @param {Job} job */
function cancel(job) {
  return ask({
    title: `Cancel ${jobName(job)}?`,
    body: h("p", null, "It stops at once, without saving. Its checkpoints stay, and it can be resumed from the last."),
    confirm: "Cancel the job",
    dismiss: "Keep it",
    danger: true,
    act: () => api.post(jobPath(job.id, "cancel")),
  });
}

/** @param {Job} job */
function pause(job) {
  const act = () => api.post(jobPath(job.id, "pause"));
  if (job.kind !== "command" || job.state !== "running") return act();
  const body = h("p", null, "This ends the program, and resuming runs it again. What it has not saved is lost.");
  return ask({ title: `Pause ${jobName(job)}?`, body, confirm: "Pause the job", dismiss: "Keep it running", act });
}

/** @param {Job} job */
function resume(job) {
  const workers = h("input", { name: "workers", type: "number", min: 1, placeholder: job.spec.workers });
  const devices = ["auto", "cpu", "cuda"].map((name) => h("option", { selected: name === job.spec.device }, name));
  const shardings = ["auto", "optimizer", "full"].map((name) =>
    h("option", { selected: name === job.spec.sharding }, name));
  return ask({
    title: `Resume ${jobName(job)}`,
    body: [
      h("p", null, job.kind === "train"
        ? "It goes on from its newest checkpoint. Other hardware changes neither its batches nor its steps."
        : "The program is started again."),
      h("div", { class: "fields" },
        field("Workers", workers),
        field("Device", h("select", { name: "device" }, devices)),
        job.kind === "train" && field("Sharding", h("select", { name: "sharding" }, shardings))),
    ],
    confirm: "Resume",
    act: (form) => api.post(jobPath(job.id, "resume"), {
      workers: Number(form.get("workers")) || undefined,
      device: form.get("device") === job.spec.device ? undefined : form.get("device"),
      sharding: form.get("sharding") || undefined,
    }),
  });
}

/** @param {Job} job @param {() => void} [onRenamed] */
export function renameButton(job, onRenamed) {
  return changeButton("Rename", () => {
    const name = h("input", { name: "name", value: job.name, placeholder: job.id, autocomplete: "off" });
    const renamed = ask({
      title: `Rename ${jobName(job)}`,
      body: field("Name", name, "Without one, the job goes by its id."),
      confirm: "Rename",
      dismiss: "Keep it",
      act: () => api.patch(jobPath(job.id), { name: name.value.trim() || null }).then(onRenamed),
    });
    name.select();
    return renamed;
  });
}

/** @param {Job} job */
async function remove(job) {
  const deleted = await ask({
    title: `Delete ${jobName(job)}?`,
    body: h("p", null, "Its metrics, logs, checkpoints and result are removed for good."),
    confirm: "Delete the job",
    dismiss: "Keep it",
    danger: true,
    act: () => api.delete(jobPath(job.id)),
  });
  if (deleted) location.hash = "#/";
}

/** @param {Job} job */
export function actionButtons(job) {
  const checked = job.spec.dry_run && job.state === "succeeded";
  const clone = { class: checked ? "button primary" : "button", href: link(["new"], { from: job.id }) };
  return [
    !isIdle(job) && changeButton("Pause", () => pause(job), { disabled: job.pausing }),
    isIdle(job) && job.state !== "succeeded" && changeButton("Resume", () => resume(job)),
    !hasEnded(job) && changeButton("Cancel", () => cancel(job)),
    renameButton(job),
    h("a", clone, checked ? "Train with this spec" : "Clone"),
    isIdle(job) && changeButton("Delete", () => remove(job)),
  ];
}
