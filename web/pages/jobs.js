import { api } from "../lib/api.js";
import { sortedBy, SortedTable, STATES } from "../lib/columns.js";
import { find, h, patch } from "../lib/dom.js";
import { count, plural, words } from "../lib/format.js";
import { hasEnded, jobName, taskAndSubject } from "../lib/job.js";
import { poll, refresh } from "../lib/poll.js";
import { link, remember } from "../lib/route.js";
import { flatten } from "../lib/spec.js";
import { muted, segments } from "../lib/widgets.js";
import { MOST_COMPARED } from "./compare.js";
import { renameButton } from "./job/actions.js";
import { BATCH_JOBS, Catalog } from "./jobs/catalog.js";
import { chooseColumns, listColumns } from "./jobs/columns.js";
import { fetchSparks } from "./jobs/sparks.js";
import { fetchMachine, renderMachine } from "./machine.js";

const PAGE_JOBS = 50;
const COLUMNS_KEY = "lockstep.columns";

/** @type {Set<string>} */
const selected = new Set();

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

/**
 * Those that run, then those that wait in the order of their turns, then the paused ones, then the rest.
 * @param {Job[]} jobs newest first
 */
function activeFirst(jobs) {
  const inTurn = sortedBy(jobs.filter((job) => !hasEnded(job)), (job) => job.queue_position, false);
  return [...sortedBy(inTurn, (job) => STATES.indexOf(job.state), false), ...jobs.filter(hasEnded)];
}

/**
 * Named as in the address. `dry` unfolds the dry runs, and `older` counts the batches that are loaded after the first.
 * @typedef {{state: string, q: string, columns: string, dry: number, page: number, older: number}} ListView
 * @param {URLSearchParams} query @returns {ListView}
 */
function readView(query) {
  const [dry, page, older] = ["dry", "page", "older"].map((name) => Math.max(0, parseInt(query.get(name) || "") || 0));
  return {
    state: STATES.find((known) => known === query.get("state")) || "",
    q: query.get("q") || "",
    columns: query.get("columns") || localStorage.getItem(COLUMNS_KEY) || "",
    dry, page, older,
  };
}

class JobList {
  /** @param {URLSearchParams} query */
  constructor(query) {
    this.view = readView(query);
    /** A link may name a page by the job that comes just before it, which is looked for once. */
    this.after = query.get("after");
    this.catalog = new Catalog();
    this.table = new SortedTable(query, () => this.change({ page: 0 }));
    /**
     * Null until the first are fetched.
     * @type {Job[] | null}
     */
    this.shown = null;

    const search = h("input", {
      type: "search", value: this.view.q, placeholder: "Filter by name, model or metadata",
      "aria-label": "Filter", "aria-keyshortcuts": "/", oninput: () => this.change({ q: search.value, page: 0 }),
    });
    this.states = h("div");
    this.actions = h("div", { class: "actions" });
    this.list = h("div", { class: "stack" });
    this.toolbar = h("div", { class: "toolbar", hidden: true },
      this.states, search, h("button", { onclick: () => this.chooseColumns() }, "Columns"));
    this.element = h("div", { class: "stack" }, this.toolbar, this.list);
    this.change({ columns: this.view.columns });
  }

  /** @param {Partial<ListView>} changes */
  change(changes) {
    Object.assign(this.view, changes);
    remember(Object.fromEntries(Object.entries(changes).map(([name, value]) => [name, value || null])));
    if (this.shown) this.render();
    refresh();
  }

  /** @param {number} page from 1 */
  turnTo(page) {
    this.change({ page: page > 1 ? page : 0 });
    window.scrollTo(0, 0);
  }

  /**
   * To the page with the job that follows the one named, or to the first if that one is not listed.
   * @param {Job[]} sorted
   */
  followLink(sorted) {
    const next = sorted.findIndex((job) => job.id === this.after) + 1;
    this.after = null;
    this.view.page = next < PAGE_JOBS ? 0 : Math.floor(next / PAGE_JOBS) + 1;
    remember({ after: null, page: this.view.page || null });
  }

  addedColumns() {
    return [...new Set(this.view.columns.split(",").filter(Boolean))];
  }

  async chooseColumns() {
    const columns = (await chooseColumns([...this.catalog.jobs.values()], this.addedColumns())).join();
    localStorage.setItem(COLUMNS_KEY, columns);
    this.change({ columns });
  }

  /** @returns {import("../lib/columns.js").Column} */
  selection() {
    /** @param {Job} job */
    const cell = (job) => {
      const onchange = () => {
        if (!selected.delete(job.id)) selected.add(job.id);
        this.render();
      };
      const label = `Select ${jobName(job)}`;
      return h("input", { type: "checkbox", checked: selected.has(job.id), "aria-label": label, onchange });
    };
    return { key: "selected", title: "Selected", cell };
  }

  /** @param {number} page from 1 @param {number} total of the rows */
  footer(page, total) {
    const { older } = this.view;
    const last = Math.min(total, page * PAGE_JOBS);
    /** @param {string} label @param {number} to @param {boolean} disabled */
    const turn = (label, to, disabled) => h("button", { disabled, onclick: () => this.turnTo(to) }, label);
    return [
      total > PAGE_JOBS && h("nav", { class: "toolbar", "aria-label": "Pages" },
        turn("Previous", page - 1, page === 1), turn("Next", page + 1, last === total),
        h("span", { class: "muted" }, `${count((page - 1) * PAGE_JOBS + 1)} to ${count(last)} of ${count(total)}`)),
      this.catalog.partial && h("p", { class: "toolbar muted" },
        `Only the active jobs and the newest ${count((older + 1) * BATCH_JOBS)} are sorted and searched.`,
        h("button", { onclick: () => this.change({ older: older + 1 }) }, "Load older jobs")),
    ];
  }

  /** @param {number} dryRuns */
  buttons(dryRuns) {
    const { dry } = this.view;
    const fold = { "data-key": "dry", class: "quiet", onclick: () => this.change({ dry: dry ? 0 : 1 }) };
    const clear = () => {
      selected.clear();
      this.render();
    };
    const compare = {
      "data-key": "compare",
      "aria-keyshortcuts": "c",
      disabled: selected.size < 2 || selected.size > MOST_COMPARED,
      title: `Select 2 to ${MOST_COMPARED} jobs`,
      onclick: () => (location.hash = link(["compare"], { jobs: [...selected].join() })),
    };
    const alone = selected.size === 1 && this.catalog.jobs.get([...selected][0]);
    return [
      dryRuns > 0 && h("button", fold, `${dry ? "Hide" : "Show"} ${plural(dryRuns, "dry run")}`),
      selected.size > 0 && h("button", { class: "quiet", onclick: clear }, "Clear selection"),
      alone && renameButton(alone, () => this.catalog.expire()),
      h("button", compare, selected.size ? `Compare ${selected.size}` : "Compare"),
    ];
  }

  render() {
    const { state, q, dry } = this.view;
    const none = !this.catalog.jobs.size && !state;
    const found = [...this.catalog.jobs.values()].filter((job) => (!state || job.state === state) && matches(job, q));
    const [real, dryRuns] = [false, true].map((wanted) => found.filter((job) => Boolean(job.spec.dry_run) === wanted));
    const listed = dry ? found : real;
    const columns = [this.selection(), ...listColumns(this.addedColumns())];
    const sorted = this.table.sort(activeFirst(listed), columns);
    if (this.after) this.followLink(sorted);
    const page = Math.max(1, Math.min(this.view.page, Math.ceil(listed.length / PAGE_JOBS)));
    this.shown = sorted.slice((page - 1) * PAGE_JOBS, page * PAGE_JOBS);

    const focused = this.list.querySelector("tr[data-job]:focus-within");
    const choices = ["", ...STATES].map((name) => [name, words(name || "all")]);
    this.toolbar.hidden = none;
    patch(this.states, segments("State", choices, state, (chosen) => this.change({ state: chosen, page: 0 })));
    patch(this.actions, !none && this.buttons(dryRuns.length));
    patch(this.list, none ? welcome() : [
      h("div", { class: "card flush" }, listed.length ? this.table.render(this.shown, columns, "jobs")
      : muted(dryRuns.length ? "There are only dry runs." : "No job matches.")),
      this.footer(page, listed.length),
    ]);
    // A row that has changed places is a new element.
    const moved = focused && !focused.isConnected &&
      this.list.querySelector(`[data-job="${focused.getAttribute("data-job")}"]`);
    if (moved) find(moved, "a").focus({ preventScroll: true });
  }
}

/** @type {Page} */
export function jobsPage(root, { query }, signal) {
  const list = new JobList(query);
  const side = h("aside");
  root.append(h("div", { class: "heading" }, h("h1", null, "Jobs"), list.actions),
    h("div", { class: "columns" }, list.element, side));
  document.title = "Jobs · Lockstep";
  poll(signal, async () => {
    const [machine, paused] = await Promise.all([fetchMachine(signal), api.get("jobs", { state: "paused" }, signal)]);
    const active = [...machine.running, ...machine.waiting, ...paused.data];
    await list.catalog.update(active, list.view, signal);
    patch(side, renderMachine(machine));
    list.render();
    await fetchSparks(list.shown || [], signal);
    list.render();
  });
}
