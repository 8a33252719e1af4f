// The result, and the checkpoints that can become one.
import { api, apiUrl, jobPath } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { bytes, count, moment, plural } from "../../lib/format.js";
import { activity, artifactLink, hasEnded, isIdle } from "../../lib/job.js";
import { link } from "../../lib/route.js";
import { headlineScores, score } from "../../lib/tasks.js";
import { card, muted, numberCell, table } from "../../lib/widgets.js";
import { exportButton, exportNotice } from "./export.js";

/** @typedef {List<Artifact> & {left_out?: number}} Artifacts */

/** @param {Job} job @param {Artifacts} artifacts the first page of them */
function resultCard(job, { data, has_more: hasMore, left_out: leftOut }) {
  const rows = data.map(({ name, bytes: size }) =>
    h("tr", null, h("td", null, artifactLink(job, name)), numberCell(bytes(size))));
  const absent = job.kind === "train" && job.state !== "succeeded"
    ? "It appears when the job succeeds, or when a checkpoint is exported."
    : "This job has no result files.";
  return card("Result",
    job.artifacts_step !== null && h("div", { class: "heading" },
      muted(`The weights of step ${count(job.artifacts_step)}.`), exportButton(job, job.artifacts_step, "Export as…")),
    rows.length ? table(["File", "Size#"], rows, "artifacts")
    : muted(isIdle(job) && job.phase ? `${activity(job)}…` : absent),
    hasMore && muted(`These are the first ${plural(data.length, "file")}.`),
    leftOut ? muted(`Files and folders that cannot be served, and are not listed: ${count(leftOut)}.`) : null,
    rows.length > 0 && muted("All at once: ", h("code", null, `lockstep download ${job.id}`)));
}

/** @param {Job} job @param {Checkpoint[]} checkpoints @param {Measurement[]} evaluations */
function checkpointsCard(job, checkpoints, evaluations) {
  const judged = new Map(evaluations.map((evaluation) => [evaluation.step, /** @type {Json} */ (evaluation)]));
  const scores = [score("loss"), ...headlineScores(job.spec)];
  const rows = checkpoints.map(({ step, time, bytes: size, best, recovery }) => h("tr", { "data-key": step },
    h("td", null, `${count(step)} `, best && h("span", { class: "badge succeeded" }, "Best"),
      recovery && h("span", { class: "badge", title: "Kept until the next one" }, "Recovery")),
    scores.map(({ member, format }) => numberCell(format((judged.get(step) || {})[member]))),
    numberCell(bytes(size)),
    h("td", { class: "muted" }, moment(time)),
    h("td", { class: "number" }, job.kind === "train" && [
      exportButton(job, step, "Export"), " ",
      h("a", { class: "button", href: link(["new"], { from: job.id, step }) }, "Train from here"),
    ])));
  const headings = ["Step", ...scores.map(({ name }) => `Eval ${name}#`), "Size#", "Saved", ""];
  return card("Checkpoints", rows.length ? table(headings, rows.reverse()) : muted("None is saved."));
}

/**
 * The stream of a job that has not ended would not end either.
 * @param {Job} job @param {boolean} evaluated
 */
function recordsCard(job, evaluated) {
  /** @param {string} route @param {string} format @param {string} name @param {string} holds */
  const item = (route, format, name, holds) => h("li", null,
    h("a", { href: apiUrl(jobPath(job.id, route), { format }), download: name }, name), h("small", null, holds));
  return card("Records", h("ul", { class: "items" },
    item("metrics", "csv", `${job.id}-metrics.csv`, "A row for each step, for a spreadsheet."),
    evaluated && item("evaluations", "csv", `${job.id}-evaluations.csv`, "A row for each evaluation."),
    hasEnded(job) && item("stream", "ndjson", `${job.id}.jsonl`, "Every step, evaluation and event.")));
}

/** @type {import("../job.js").TabMaker} */
export function filesTab(root, history, _route, signal) {
  /** @type {{state: string, artifacts: Artifacts}} */
  const files = { state: "", artifacts: { data: [], has_more: false } };
  let drawn = "";
  // Files come and go only with an event, or with the start of an export.
  const state = () => {
    const { events, job } = history;
    const resting = job && isIdle(job) && [job.artifacts_path, job.phase, job.pending_export];
    return JSON.stringify([events.length, history.evaluations.length, resting]);
  };
  return {
    async fetch() {
      if (state() === files.state) return;
      const [artifacts] = await Promise.all([
        api.get(jobPath(history.id, "artifacts"), {}, signal),
        history.listCheckpoints(signal),
      ]);
      Object.assign(files, { state: state(), artifacts });
    },
    render(job) {
      if (drawn === files.state) return;
      drawn = files.state;
      patch(root, h("div", { class: "columns" },
        h("div", { class: "stack" },
          h("div", { role: "status" }, exportNotice(job, history.events)),
          checkpointsCard(job, history.checkpoints || [], history.evaluations)),
        h("aside", null, resultCard(job, files.artifacts), recordsCard(job, history.evaluations.length > 0))));
    },
  };
}
