import { api, jobPath } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { ago, count, duration, isNumber, measure, moment, words } from "../lib/format.js";
import {
  activity, hasEnded, jobLink, progressBar, stateBadge, stoppedEarly, taskAndSubject, totalSteps,
} from "../lib/job.js";
import { poll, refresh, unlessMissing } from "../lib/poll.js";
import { link, linkWith, remember } from "../lib/route.js";
import { flatten } from "../lib/spec.js";
import { headlineScores } from "../lib/tasks.js";
import { muted, numberCell, segments, table } from "../lib/widgets.js";
import { MOST_COMPARED } from "./compare.js";
import { fetchMachine, renderMachine } from "./machine.js";

const STATES = ["", "running", "queued", "preparing", "paused", "succeeded", "failed", "cancelled"];
const PAGE_JOBS = 50;
const SPARK = { width: 84, height: 24, points: 40, fetchesPerPoll: 12 };

/**
 * Each job's loss in miniature, and the point of its progress at which that was fetched.
 * @type {Map<string, {at: string, losses: number[]}>}
 */
const sparks = new Map();
/** @type {Set<string>} */
const selected = new Set();

/** @param {Job[]} jobs @param {AbortSignal} signal */
function fetchSparks(jobs, signal) {
  const stale = jobs.filter((job) => job.progress.step && (sparks.get(job.id) || {}).at !== sparkKey(job));
  return Promise.all(stale.slice(0, SPARK.fetchesPerPoll).map(async (job) => {
    /** @type {List<Measurement> | null} */
    const page = await unlessMissing(api.get(jobPath(job.id, "metrics"), { max_points: SPARK.points }, signal));
    if (page) sparks.set(job.id, { at: sparkKey(job), losses: page.data.map(({ loss }) => loss).filter(isNumber) });
  }));
}

/**
 * It changes when the run has grown by about one of the line's points.
 * @param {Job} job
 */
function sparkKey(job) {
  return `${job.attempt} ${job.state} ${Math.round(Math.log(job.progress.step) * SPARK.points)}`;
}

/** @param {Job} job */
function sparkline(job) {
  const { losses } = sparks.get(job.id) || { losses: [] };
  if (losses.length < 2 || !job.progress.step) return null;
  const { width, height } = SPARK;
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const points = losses.map((loss, i) =>
    `${(width * i) / (losses.length - 1)},${1 + ((height - 2) * (most - loss)) / (most - least || 1)}`);
  return h("svg", { width, height, class: "spark", "aria-hidden": "true" },
    h("polyline", { points: points.join(" ") }));
}

/** @param {Job} job */
function outlook(job) {
  if (job.error && job.state === "failed") return words(job.error.code);
  if (hasEnded(job)) return job.started_at && job.finished_at && `took ${duration(job.finished_at - job.started_at)}`;
  if (job.queue_position) return `no. ${job.queue_position} in line`;
  const left = job.progress.eta_seconds;
  return job.state === "running" && isNumber(left) ? `${duration(left)} left` : activity(job);
}

/** @param {Job} job */
function stepsDone(job) {
  const [{ step }, total] = [job.progress, totalSteps(job)];
  if (stoppedEarly(job)) return `stopped early at ${count(step)}`;
  return total ? `${count(step)} / ${count(total)}` : step > 0 && count(step);
}

/** @param {Job} job */
function evaluationCell({ spec, last_evaluation: last }) {
  const [first] = headlineScores(spec);
  return numberCell([measure(last && last.loss),
    last && first && h("small", { class: "name" }, `${first.name} ${first.format(last[first.member])}`)]);
}

/** @param {Job} job @param {() => void} onSelect */
function jobRow(job, onSelect) {
  const onchange = () => {
    if (!selected.delete(job.id)) selected.add(job.id);
    onSelect();
  };
  const box = { type: "checkbox", checked: selected.has(job.id), "aria-label": `Select ${job.id}`, onchange };
  return h("tr", { "data-key": job.id, "data-job": job.id },
    h("td", null, h("input", box)),
    h("td", { class: "title" }, jobLink(job), h("small", { class: "name" }, taskAndSubject(job))),
    h("td", null, stateBadge(job)),
    h("td", { class: "steps" }, progressBar(job),
      h("small", null, h("span", null, stepsDone(job)), h("span", null, outlook(job)))),
    h("td", null, sparkline(job)),
    numberCell(measure(job.progress.loss)),
    evaluationCell(job),
    h("td", { class: "muted number", title: moment(job.created_at) }, ago(job.created_at)));
}

/** @param {Job} job @param {string} filter */
function matches(job, filter) {
  const pairs = [...flatten(job.spec.metadata || {})].map(([name, value]) => `${name}=${value}`);
  const text = [job.id, job.name, taskAndSubject(job), ...pairs].join("\n").toLowerCase();
  return filter.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function welcome() {
  const base = new URL(".", location.href).href;
  const spec = '{"model": "distilbert/distilgpt2", "train_dataset": "notes.txt"}';
  return h("div", { class: "card empty" },
    h("h2", null, "No jobs yet"),
    muted("A job needs a model, such as one from Hugging Face, and a text, CSV or JSON Lines file to train on."),
    h("a", { class: "button primary", href: "#/new" }, "Start your first job"),
    muted("Or, with a file in the folder where the server started:"),
    h("pre", null, `curl ${base}v1/jobs \\\n  -d '${spec}'`));
}

/** @param {List<Job>} page @param {string | null} after */
function pager({ data, has_more: hasMore }, after) {
  return (after || hasMore) && h("nav", { class: "toolbar", "aria-label": "Pages" },
    after && h("a", { class: "button", href: linkWith({ after: null }) }, "Newest"),
    hasMore && h("a", { class: "button", href: linkWith({ after: data[data.length - 1].id }) }, "Older"));
}

/**
 * Goes back to the first page if the job that this one follows has been deleted.
 * @param {string} state @param {string | null} after @param {AbortSignal} signal @returns {Promise<List<Job>>}
 */
function fetchPage(state, after, signal) {
  return api.get("jobs", { state, after, limit: PAGE_JOBS }, signal).catch((error) => {
    if (error.param === "after") location.replace(linkWith({ after: null }));
    throw error;
  });
}

/** @type {Page} */
export function jobsPage(root, { query }, signal) {
  const after = query.get("after");
  let state = STATES.find((known) => known === query.get("state")) || "";
  /** @type {List<Job> | null} */
  let page = null;

  const search = h("input", {
    type: "search", value: query.get("q"), placeholder: "Filter by name, task, model or metadata",
    "aria-label": "Filter", "aria-keyshortcuts": "/",
  });
  const [states, actions, list, side] = [h("div"), h("div", { class: "actions" }), h("div"), h("aside")];
  const toolbar = h("div", { class: "toolbar" }, states, search);
  root.append(h("div", { class: "heading" }, h("h1", null, "Jobs"), actions),
    h("div", { class: "columns" }, h("div", { class: "stack" }, toolbar, list), side));
  document.title = "Jobs · Lockstep";

  /** @param {string} chosen */
  function chooseState(chosen) {
    if (after) location.hash = linkWith({ state: chosen, after: null });
    else remember({ state: (state = chosen) });
    refresh();
  }

  function render() {
    if (!page) return;
    const none = !page.data.length && !state && !after;
    const rows = page.data.filter((job) => matches(job, search.value)).map((job) => jobRow(job, render));
    const headings = ["", "Job", "State", "Progress", "", "Loss#", "Eval loss#", "Created#"];
    const absent = page.has_more || after ? "No job on this page matches." : "No job matches.";
    const found = rows.length ? table(headings, rows, "jobs") : muted(absent);
    toolbar.hidden = none;
    patch(states, segments("State", STATES.map((name) => [name, words(name || "all")]), state, chooseState));
    patch(list, none ? welcome() : [h("div", { class: "card flush" }, found), pager(page, after)]);
    patch(actions, !none && compareButtons(render));
  }

  search.oninput = () => {
    remember({ q: search.value });
    render();
  };
  poll(signal, async () => {
    const [jobs, machine] = await Promise.all([fetchPage(state, after, signal), fetchMachine(signal)]);
    page = jobs;
    patch(side, renderMachine(machine));
    render();
    await fetchSparks(jobs.data, signal);
    render();
  });
}

/** @param {() => void} onChange */
function compareButtons(onChange) {
  const clear = () => {
    selected.clear();
    onChange();
  };
  const compare = {
    "data-key": "compare",
    "aria-keyshortcuts": "c",
    disabled: selected.size < 2 || selected.size > MOST_COMPARED,
    title: `Select 2 to ${MOST_COMPARED} jobs`,
    onclick: () => (location.hash = link(["compare"], { jobs: [...selected].join() })),
  };
  return [
    selected.size > 0 && h("button", { class: "quiet", onclick: clear }, "Clear selection"),
    h("button", compare, selected.size ? `Compare ${selected.size}` : "Compare"),
  ];
}
