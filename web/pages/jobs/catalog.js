// The jobs that the list is made from. The active ones are fetched at each poll, however old they are. The others are
// many and seldom change, so they are fetched when an active one has come or gone, and otherwise now and then.
import { api } from "../../lib/api.js";

export const BATCH_JOBS = 500;
const FRESH_MS = 4000;

/**
 * @param {Json} filter @param {number} batches @param {AbortSignal} signal
 * @returns {Promise<List<Job>>}
 */
async function fetchNewest(filter, batches, signal) {
  /** @type {Job[]} */
  const data = [];
  for (let left = batches; ; left--) {
    const after = data.length ? data[data.length - 1].id : null;
    const page = await api.get("jobs", { ...filter, after, limit: BATCH_JOBS }, signal);
    data.push(...page.data);
    if (!page.has_more || left <= 1) return { data, has_more: page.has_more };
  }
}

export class Catalog {
  constructor() {
    /**
     * Newest first, but for dry runs that are folded away.
     * @type {Map<string, Job>}
     */
    this.jobs = new Map();
    /** Whether there are older jobs than these. */
    this.partial = false;
    this.fetched = { key: "", at: 0 };
  }

  /** Has the next update fetch everything. */
  expire() {
    this.fetched.at = 0;
  }

  /** @param {Job[]} active @param {import("../jobs.js").ListView} view @param {AbortSignal} signal */
  async update(active, { state, dry, older }, signal) {
    const key = [state, dry, older, ...active.map((job) => job.id)].join();
    if (key === this.fetched.key && Date.now() - this.fetched.at < FRESH_MS) {
      for (const job of active) this.jobs.set(job.id, job);
      return;
    }
    const fetched = { key, at: Date.now() };
    // Dry runs that are folded away must not crowd out the others.
    const filters = dry ? [{ state }] : [{ state, dry_run: false }, { state, dry_run: true }];
    const lists = await Promise.all(filters.map((filter) => fetchNewest(filter, older + 1, signal)));
    this.jobs = new Map(lists.flatMap(({ data }) => data).map((job) => [job.id, job]));
    for (const job of active) if (!this.jobs.has(job.id)) this.jobs.set(job.id, job);
    this.partial = lists.some((list) => list.has_more);
    this.fetched = fetched;
  }
}
