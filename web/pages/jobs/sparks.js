// Each job's loss in miniature.
import { api, jobPath } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { isNumber } from "../../lib/format.js";
import { unlessMissing } from "../../lib/poll.js";

const SPARK = { width: 84, height: 24, points: 40, fetchesPerPoll: 12 };

/**
 * With the point of the job's progress at which they were fetched.
 * @type {Map<string, {at: string, losses: number[]}>}
 */
const sparks = new Map();

/** @param {Job[]} jobs @param {AbortSignal} signal */
export function fetchSparks(jobs, signal) {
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
export function sparkline(job) {
  const { losses } = sparks.get(job.id) || { losses: [] };
  if (losses.length < 2 || !job.progress.step) return null;
  const { width, height } = SPARK;
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const points = losses.map((loss, i) =>
    `${(width * i) / (losses.length - 1)},${1 + ((height - 2) * (most - loss)) / (most - least || 1)}`);
  return h("svg", { width, height, class: "spark", "aria-hidden": "true" },
    h("polyline", { points: points.join(" ") }));
}
