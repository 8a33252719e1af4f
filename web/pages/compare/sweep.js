// A group of any size, with a row for each job. All are on the charts: as many as there are colours stand out, and the
// rest are grey.
import { JobHistory } from "../../charts/history.js";
import { PALETTE_SIZE, swatch } from "../../charts/plot.js";
import { api } from "../../lib/api.js";
import { LOSS, nameColumn, scoreColumn, settingColumn, sortedBy, SortedTable, STATE } from "../../lib/columns.js";
import { h, patch } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { hasEnded, jobLink, jobName, mixedTasksNotice } from "../../lib/job.js";
import { refresh, unlessMissing } from "../../lib/poll.js";
import { remember } from "../../lib/route.js";
import { differingPaths } from "../../lib/spec.js";
import { comparedScores, decidingScore, lastScore } from "../../lib/tasks.js";
import { muted, notFound, notice } from "../../lib/widgets.js";

/** @typedef {import("../../lib/columns.js").Column} Column */

const MOST_JOBS = 1000;
const FAINT_POINTS = 150;
const FETCHES_PER_POLL = 48;

/**
 * It changes when the job has new records.
 * @param {Job | null} job
 */
function recordsKey(job) {
  return job && [job.name, job.attempt, job.state, job.progress.step, (job.last_evaluation || { id: 0 }).id].join();
}

/** @param {Job[]} jobs at least one */
function bestFirst(jobs) {
  const [{ spec }] = jobs;
  const evaluated = jobs.some((job) => job.last_evaluation);
  return evaluated
    ? sortedBy(jobs, (job) => lastScore(job, decidingScore(spec)), Boolean(spec.args && spec.args.greater_is_better))
    : sortedBy(jobs, (job) => job.progress.loss, false);
}

export class Sweep {
  /**
   * @param {string} group @param {string[]} picked the jobs that stand out, or none for the table's first
   * @param {URLSearchParams} query @param {import("../compare.js").Frame} frame
   */
  constructor(group, picked, query, frame) {
    this.group = group;
    this.picked = picked;
    this.frame = frame;
    this.table = new SortedTable(query, () => this.redraw());
    /**
     * Oldest first.
     * @type {Job[]}
     */
    this.jobs = [];
    this.partial = false;
    /** @type {Column[]} */
    this.columns = [];
    /** @type {Map<string, JobHistory>} */
    this.faint = new Map();
  }

  /** The table's rows, and those of them that have a colour, in the order of the colours. */
  arrange() {
    const rows = this.jobs.length ? this.table.sort(bestFirst(this.jobs), this.columns) : [];
    const picked = this.picked.flatMap((id) => this.jobs.filter((job) => job.id === id));
    const first = rows.slice(0, PALETTE_SIZE);
    return { rows, coloured: picked.length ? picked : this.jobs.filter((job) => first.includes(job)) };
  }

  /** @param {Job} job @param {Job[]} coloured */
  historyOf(job, coloured) {
    if (coloured.includes(job)) return JobHistory.of(job.id);
    const history = this.faint.get(job.id) || new JobHistory(job.id, FAINT_POINTS);
    this.faint.set(job.id, history);
    return history;
  }

  /** @param {AbortSignal} signal */
  async update(signal) {
    /** @type {List<Job>} */
    const page = await api.get("jobs", { "metadata[sweep]": this.group, limit: MOST_JOBS }, signal);
    const real = page.data.filter((job) => !job.spec.dry_run);
    this.jobs = (real.length ? real : page.data).reverse();
    this.partial = page.has_more;
    this.columns = [
      nameColumn(jobLink),
      STATE,
      ...differingPaths(this.jobs.map((job) => job.spec)).map(settingColumn),
      { key: "step", title: "Step", kind: "number labelled", value: (job) => job.progress.step,
        cell: (job) => count(job.progress.step) },
      { ...LOSS, kind: "number labelled" },
      ...comparedScores(this.jobs).map(scoreColumn),
    ];

    const { coloured } = this.arrange();
    const stale = [...new Set([...coloured, ...this.jobs.filter((job) => job.started_at)])]
      .filter((job) => job.state === "running" || recordsKey(job) !== recordsKey(this.historyOf(job, coloured).job));
    await Promise.all(stale.slice(0, FETCHES_PER_POLL).map((job) =>
      unlessMissing(this.historyOf(job, coloured).catchUp(job, signal))));
    await Promise.all(coloured.map((job) => unlessMissing(JobHistory.of(job.id).focus(this.frame.board.view, signal))));
    this.render();
  }

  redraw() {
    this.render();
    refresh();
  }

  /** @param {Job[]} coloured @returns {Column} */
  picker(coloured) {
    /** @param {Job} job */
    const cell = (job) => {
      const checked = coloured.includes(job);
      const onchange = () => {
        this.picked = (checked ? coloured.filter((other) => other !== job) : [...coloured, job]).map(({ id }) => id);
        remember({ jobs: this.picked.join() });
        this.redraw();
      };
      const disabled = coloured.length === (checked ? 1 : PALETTE_SIZE);
      return h("label", { class: "titled" },
        h("input", { type: "checkbox", checked, disabled, "aria-label": `Colour ${jobName(job)}`, onchange }),
        checked && swatch(coloured.indexOf(job)));
    };
    return { key: "coloured", title: "In colour", kind: "picker", cell };
  }

  render() {
    const { jobs, frame: { top, board, samples } } = this;
    const { rows, coloured } = this.arrange();
    const status = `${plural(jobs.length, "job")}, of which ${count(jobs.filter(hasEnded).length)} have ended`;
    const unread = jobs.filter((job) => job.started_at && !this.historyOf(job, coloured).job).length;
    patch(top, !jobs.length ? notFound(`There is no sweep ${this.group}.`) : [
      h("div", null, h("h1", null, "Compare a sweep"), muted(`${this.group} · ${status}`)),
      this.partial && notice("warn", `These are the newest ${count(MOST_JOBS)} of its jobs.`),
      mixedTasksNotice(jobs),
      h("div", { class: "card flush ranking" },
        this.table.render(rows, [this.picker(coloured), ...this.columns], "jobs")),
      jobs.length > PALETTE_SIZE &&
        h("small", null, `Up to ${PALETTE_SIZE} ticked jobs have a colour and their samples. The others are grey.`,
          unread > 0 && ` Still to be drawn: ${count(unread)}.`),
    ]);
    const [bright, grey] = [coloured, jobs.filter((job) => !coloured.includes(job))]
      .map((some) => some.map((job) => this.historyOf(job, coloured)));
    board.element.hidden = !jobs.length;
    board.show(bright, grey);
    samples.show(bright);
  }
}
