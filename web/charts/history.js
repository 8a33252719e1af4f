// One job and its records. However long the run, it holds a bounded number of steps: an even sample of them all,
// and another of the range that is zoomed into.
import { api, extend, jobPath } from "../lib/api.js";
import { isNumber } from "../lib/format.js";
import { firstAtOrAfter } from "./series.js";

const POINTS = 1500;
const CACHED_JOBS = 16;

/** @type {Map<string, JobHistory>} */
const cache = new Map();

/** @param {Measurement[]} records */
function lastStep(records) {
  return records.length ? records[records.length - 1].step : 0;
}

/**
 * Reads `to` off the straight line between the two records that `from` lies between.
 * @param {Measurement[]} records @param {string} from @param {number} value @param {string} to
 */
function interpolate(records, from, value, to) {
  const index = Math.min(firstAtOrAfter(records, (record) => record[from], value), records.length - 1);
  const [left, right] = [records[Math.max(0, index - 1)], records[index]];
  if (!right || !isNumber(left[to]) || !isNumber(right[to])) return NaN;
  const share = right[from] > left[from] ? Math.min(1, (value - left[from]) / (right[from] - left[from])) : 1;
  return left[to] + share * (right[to] - left[to]);
}

export class JobHistory {
  /**
   * Pages share these, so that going back to a job shows it at once.
   * @param {string} id
   */
  static of(id) {
    const history = cache.get(id) || new JobHistory(id);
    cache.delete(id);
    cache.set(id, history);
    if (cache.size > CACHED_JOBS) cache.delete(cache.keys().next().value);
    return history;
  }

  /** @param {string} id @param {number} [points] about how many steps the overview holds */
  constructor(id, points = POINTS) {
    this.id = id;
    this.points = points;
    /** @type {Job | null} */
    this.job = null;
    /** @type {JobEvent[]} */
    this.events = [];
    /** @type {Measurement[]} */
    this.evaluations = [];
    /** @type {Measurement[]} */
    this.overview = [];
    /** @type {{key: string, records: Measurement[]}} */
    this.detail = { key: "", records: [] };
    /**
     * Null until a page asks for them.
     * @type {Checkpoint[] | null}
     */
    this.checkpoints = null;
    this.eventsAtCheckpoints = -1;
    /** Rises whenever a record changes, or the name. */
    this.version = 0;
  }

  /** @param {AbortSignal} signal */
  async refresh(signal) {
    await this.catchUp(await api.get(jobPath(this.id), {}, signal), signal);
  }

  /**
   * Nothing changes unless every request succeeds.
   * @param {Job} job as it was just fetched @param {AbortSignal} signal
   */
  async catchUp(job, signal) {
    const events = await extend(jobPath(this.id, "events"), this.events, signal);
    // Going back to a checkpoint deletes records. One that comes after this check is caught by the next.
    const wentBack = job.progress.step < lastStep(this.overview) ||
      events.slice(this.events.length).some((event) => event.type === "restarted");
    const [overview, evaluations] = await Promise.all([
      this.laterSteps(wentBack || this.overview.length > 2 * this.points ? [] : this.overview, job, signal),
      extend(jobPath(this.id, "evaluations"), wentBack ? [] : this.evaluations, signal),
    ]);
    const grew = events !== this.events || overview !== this.overview || evaluations !== this.evaluations;
    if (grew || (this.job && this.job.name !== job.name)) this.version++;
    if (wentBack) this.detail = { key: "", records: [] };
    Object.assign(this, { job, events, overview, evaluations });
  }

  /**
   * They come and go only with an event.
   * @param {AbortSignal} signal
   */
  async listCheckpoints(signal) {
    const events = this.events.length;
    if (events === this.eventsAtCheckpoints) return;
    const checkpoints = await extend(jobPath(this.id, "checkpoints"), /** @type {Checkpoint[]} */ ([]), signal);
    Object.assign(this, { checkpoints, eventsAtCheckpoints: events });
  }

  /**
   * `known`, and the steps since at the same density.
   * @param {Measurement[]} known @param {Job} job @param {AbortSignal} signal @returns {Promise<Measurement[]>}
   */
  async laterSteps(known, { progress: { step } }, signal) {
    const after = lastStep(known);
    if (step <= after) return known;
    const wanted = step <= this.points ? this.points : Math.ceil((this.points * (step - after)) / step);
    const page = await api.get(jobPath(this.id, "metrics"), { after_step: after, max_points: wanted }, signal);
    return page.data.length ? known.concat(page.data) : known;
  }

  /**
   * Fetches the zoomed range more densely than the overview has it.
   * @param {View} view @param {AbortSignal} signal
   */
  async focus({ axis, zoom }, signal) {
    const query = zoom && lastStep(this.overview) > POINTS && {
      after_step: Math.max(0, Math.floor(this.stepAt(axis, zoom.from)) - 2),
      before_step: Math.ceil(this.stepAt(axis, zoom.to)) + 2,
      max_points: POINTS,
    };
    const key = query && isNumber(query.before_step) ? JSON.stringify(query) : "";
    if (key === this.detail.key) return;
    const records = query && key ? (await api.get(jobPath(this.id, "metrics"), query, signal)).data : [];
    this.detail = { key, records };
    this.version++;
  }

  /** The overview, with the detail in place of the part that it covers. */
  steps() {
    const { records } = this.detail;
    if (!records.length) return this.overview;
    const before = this.overview.filter(({ step }) => step < records[0].step);
    return before.concat(records, this.overview.filter(({ step }) => step > lastStep(records)));
  }

  /**
   * Where an axis starts: time counts from the job's start.
   * @param {string} axis
   */
  origin(axis) {
    return axis === "time" && this.job ? this.job.started_at || this.job.created_at : 0;
  }

  /** @param {string} axis @param {number} x */
  stepAt(axis, x) {
    if (axis === "step") return Math.min(x, lastStep(this.overview));
    return interpolate(this.overview, axis, x + this.origin(axis), "step");
  }

  /**
   * Places records on an axis. One that lacks the axis's member, as an evaluation does, is placed by its step.
   * @param {string} axis @returns {(record: Json) => number}
   */
  placer(axis) {
    const steps = this.steps();
    return (record) => {
      if (isNumber(record[axis])) return record[axis] - this.origin(axis);
      return record.step ? interpolate(steps, "step", record.step, axis) - this.origin(axis) : 0;
    };
  }
}
