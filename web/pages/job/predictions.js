// The examples that the last evaluation did worst on. The file is read as it arrives, and only those rows are kept.
import { ApiError, jobPath, readLines } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { count, isNumber, measure, percent, plural } from "../../lib/format.js";
import { artifactLink } from "../../lib/job.js";
import { taskOf } from "../../lib/tasks.js";
import { card, muted, notice, numberCell, table } from "../../lib/widgets.js";
import { showBlankLines } from "./samples.js";

const FILE = "predictions.jsonl";
const WORST_ROWS = 100;

/**
 * Null if the row has only a loss.
 * @param {Json} row
 */
function isWrong(row) {
  if (typeof row.exact_match === "boolean") return !row.exact_match;
  if ("label" in row) return row.label !== row.expected;
  return isNumber(row.reward_margin) ? row.reward_margin <= 0 : null;
}

/** @param {Json} a @param {Json} b */
function worseFirst(a, b) {
  return Number(b.wrong) - Number(a.wrong) || b.loss - a.loss || a.index - b.index;
}

class Ranking {
  constructor() {
    /** @type {Json[]} */
    this.rows = [];
    this.total = 0;
    this.wrong = 0;
    this.unreadable = 0;
  }

  /** @param {string} line */
  add(line) {
    try {
      const { token_logprobs: logprobs = [], probabilities = [], ...row } = JSON.parse(line);
      const confidence = Math.max(0, ...probabilities);
      this.rows.push({ ...row, wrong: isWrong(row), targets: logprobs.length, confidence });
      this.wrong += Number(isWrong(row));
      this.total++;
    } catch {
      this.unreadable++;
    }
    if (this.rows.length >= 2 * WORST_ROWS) this.worst();
  }

  /** Forgets the others. */
  worst() {
    return (this.rows = this.rows.sort(worseFirst).slice(0, WORST_ROWS));
  }
}

/**
 * An answer can be wrong by its white space alone.
 * @param {Json} row @param {"expected" | "generated"} member
 */
function answerText(row, member) {
  const looksRight = row.wrong && row.expected.replace(/\s/g, "") === row.generated.replace(/\s/g, "");
  return looksRight ? row[member].replace(/ /g, "·").replace(/\t/g, "→").replace(/\n/g, "↵\n")
    : showBlankLines(row[member]);
}

/** @param {string} title @param {Child} text @param {string} [kind] */
function textCell(title, text, kind = "") {
  return h("td", { class: `text ${kind}`, "data-title": title }, h("div", { class: "sample" }, h("pre", null, text)));
}

/** @type {Record<string, {headings: string[], cells: (row: Json) => Child}>} by a member that only such rows have */
const LAYOUTS = {
  generated: {
    headings: ["Prompt", "Expected", "Generated"],
    cells: (row) => [
      textCell("Prompt", row.prompt, "asked"),
      textCell("Expected", answerText(row, "expected")),
      textCell("Generated", answerText(row, "generated"), row.wrong ? "wrong" : ""),
    ],
  },
  label: {
    headings: ["Expected", "Predicted", "With probability#"],
    cells: (row) => [
      textCell("Expected", row.expected),
      textCell("Predicted", row.label, row.wrong ? "wrong" : ""),
      numberCell(percent(row.confidence), "With probability"),
    ],
  },
  reward_margin: {
    headings: ["Chosen reward#", "Rejected reward#", "Margin#"],
    cells: (row) => [
      numberCell(measure(row.reward_chosen), "Chosen reward"),
      numberCell(measure(row.reward_rejected), "Rejected reward"),
      numberCell(measure(row.reward_margin), "Margin"),
    ],
  },
  loss: { headings: ["Target tokens#"], cells: (row) => numberCell(count(row.targets), "Target tokens") },
};

/** @param {Json[]} rows at least one */
function worstTable(rows) {
  const { headings, cells } = LAYOUTS[Object.keys(LAYOUTS).find((member) => member in rows[0]) || "loss"];
  return table(["Index", ...headings, "Loss#"], rows.map((row) => h("tr", null,
    h("td", { "data-title": "Index" }, `${row.index} `, row.wrong !== null &&
      h("span", { class: `badge ${row.wrong ? "failed" : "succeeded"}` }, row.wrong ? "Wrong" : "Right")),
    cells(row), numberCell(measure(row.loss), "Loss"))), "predictions");
}

/** @param {Job} job @param {Ranking} ranking */
function rankingCard(job, ranking) {
  const { total, wrong, unreadable } = ranking;
  const rows = ranking.worst();
  const judged = rows.length > 0 && rows[0].wrong !== null;
  const all = plural(total, taskOf(job.spec).unit);
  return card(judged ? `Wrong: ${count(wrong)} of ${all}` : all,
    muted(rows.length < total ? `The worst ${count(rows.length)}` : "All of them",
      judged ? ": wrong answers first, then by loss." : ", by loss.",
      " The index counts the evaluation set from 0. The whole file is ", artifactLink(job, FILE), "."),
    unreadable > 0 && notice("warn", `Lines that cannot be read, and are left out: ${count(unreadable)}.`),
    rows.length > 0 && worstTable(rows));
}

/** @param {Job} job */
function absence({ spec, artifacts_path: result }) {
  if (!spec.save_predictions)
    return "This job keeps none. That takes an evaluation set, and save_predictions or args.predict_with_generate.";
  return result ? "Only a result of the last step has them." : "They come with the result, when the job succeeds.";
}

/** @type {import("../job.js").TabMaker} */
export function predictionsTab(root, history, _route, signal) {
  let read = "";
  let reading = new AbortController();
  signal.addEventListener("abort", () => reading.abort());

  /** @param {Job} job @param {AbortSignal} until */
  async function rank(job, until) {
    const ranking = new Ranking();
    const progress = () => patch(root, card("Predictions", muted(`Reading… ${plural(ranking.total, "row")} so far.`)));
    const timer = setInterval(progress, 250);
    try {
      await readLines(jobPath(job.id, "artifacts", FILE), { signal: until }, (line) => ranking.add(line));
      patch(root, rankingCard(job, ranking));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (until.aborted) return;
      const again = h("button", { onclick: () => (read = "") }, "Try again");
      patch(root, card("Predictions", error.status === 404 ? muted(absence(job))
        : notice("bad", "They cannot be read", h("p", null, error.message), again)));
    } finally {
      clearInterval(timer);
    }
  }

  return {
    // A large file takes longer than a poll may.
    render(job) {
      const result = `${job.artifacts_path} ${history.events.filter(({ type }) => type === "export").length}`;
      if (read === result) return;
      read = result;
      reading.abort();
      reading = new AbortController();
      if (job.spec.save_predictions && job.artifacts_path) rank(job, reading.signal);
      else patch(root, card("Predictions", muted(absence(job))));
    },
  };
}
