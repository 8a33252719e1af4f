// The result, and the checkpoints that can become one.
import { api, apiUrl, extend, jobPath } from "../../lib/api.js";
import { ask } from "../../lib/dialog.js";
import { h, patch } from "../../lib/dom.js";
import { bytes, count, moment, plural } from "../../lib/format.js";
import { activity, hasEnded, isIdle } from "../../lib/job.js";
import { link } from "../../lib/route.js";
import { headlineScores, score } from "../../lib/tasks.js";
import { card, muted, notice, numberCell, table } from "../../lib/widgets.js";
import { changeButton } from "./actions.js";

/** @typedef {List<Artifact> & {left_out?: number}} Artifacts */

/** @param {Job} job @param {Artifacts} artifacts the first page of them */
function resultCard(job, { data, has_more: hasMore, left_out: leftOut }) {
  const rows = data.map(({ name, bytes: size }) => h("tr", null,
    h("td", null, h("a", { href: apiUrl(jobPath(job.id, "artifacts", ...name.split("/"))), download: name }, name)),
    numberCell(bytes(size))));
  const absent = job.kind === "train" && job.state !== "succeeded"
    ? "It appears when the job succeeds, or when a checkpoint is exported."
    : "This job has no result files.";
  return card("Result",
    job.artifacts_step !== null && muted(`The weights of step ${count(job.artifacts_step)}.`),
    rows.length ? table(["File", "Size#"], rows, "artifacts")
    : muted(isIdle(job) && job.phase ? `${activity(job)}…` : absent),
    hasMore && muted(`These are the first ${plural(data.length, "file")}.`),
    leftOut ? muted(`Files and folders that cannot be served, and are not listed: ${count(leftOut)}.`) : null,
    rows.length > 0 && muted("All at once: ", h("code", null, `lockstep download ${job.id}`)));
}

/** @param {Job} job @param {number} step */
function exportStep(job, step) {
  const act = () => api.post(jobPath(job.id, "export"), { step });
  const body = h("p", null, "It replaces this job's present result.");
  if (!job.artifacts_path) return act();
  return ask({ title: `Export step ${count(step)}?`, body, confirm: "Replace the result", act });
}

/** @param {Job} job @param {Checkpoint[]} checkpoints @param {Measurement[]} evaluations */
function checkpointsCard(job, checkpoints, evaluations) {
  const judged = new Map(evaluations.map((evaluation) => [evaluation.step, /** @type {Json} */ (evaluation)]));
  const scores = [score("loss"), ...headlineScores(job.spec)];
  const busy = { disabled: !isIdle(job), title: !isIdle(job) && "Pause the job first" };
  const rows = checkpoints.map(({ step, time, bytes: size, best, recovery }) => h("tr", { "data-key": step },
    h("td", null, `${count(step)} `, best && h("span", { class: "badge succeeded" }, "Best"),
      recovery && h("span", { class: "badge", title: "Kept until the next one" }, "Recovery")),
    scores.map(({ member, format }) => numberCell(format((judged.get(step) || {})[member]))),
    numberCell(bytes(size)),
    h("td", { class: "muted" }, moment(time)),
    h("td", { class: "number" }, job.kind === "train" && [
      changeButton("Export", () => exportStep(job, step), busy), " ",
      h("a", { class: "button", href: link(["new"], { from: job.id, step }) }, "Train from here"),
    ])));
  const headings = ["Step", ...scores.map(({ name }) => `Eval ${name}#`), "Size#", "Saved", ""];
  return card("Checkpoints", rows.length ? table(headings, rows.reverse()) : muted("None is saved."));
}

/**
 * The stream of a job that has not ended would not end either.
 * @param {Job} job
 */
function recordsCard(job) {
  const href = apiUrl(jobPath(job.id, "stream"), { format: "ndjson" });
  return hasEnded(job) && card("Records",
    h("a", { href, download: `${job.id}.jsonl` }, `${job.id}.jsonl`), muted("Every step, evaluation and event."));
}

/** @param {JobEvent[]} events */
function exportNotice(events) {
  const last = events.filter((event) => event.type === "export").pop();
  return last && notice(last.data.error ? "bad" : "info", last.message);
}

/** @type {import("../job.js").TabMaker} */
export function filesTab(root, history, _route, signal) {
  /** @type {{state: string, artifacts: Artifacts, checkpoints: Checkpoint[]}} */
  const files = { state: "", artifacts: { data: [], has_more: false }, checkpoints: [] };
  let drawn = "";
  // Files come and go only with an event, or with the start of an export.
  const state = () => {
    const { events, job } = history;
    return JSON.stringify([events.length, job && isIdle(job) && [job.artifacts_path, job.phase]]);
  };
  return {
    async fetch() {
      if (state() === files.state) return;
      const [artifacts, checkpoints] = await Promise.all([
        api.get(jobPath(history.id, "artifacts"), {}, signal),
        extend(jobPath(history.id, "checkpoints"), /** @type {Checkpoint[]} */ ([]), signal),
      ]);
      Object.assign(files, { state: state(), artifacts, checkpoints });
    },
    render(job) {
      if (drawn === files.state) return;
      drawn = files.state;
      patch(root, h("div", { class: "columns" },
        h("div", { class: "stack" },
          exportNotice(history.events), checkpointsCard(job, files.checkpoints, history.evaluations)),
        h("aside", null, resultCard(job, files.artifacts), recordsCard(job))));
    },
  };
}
