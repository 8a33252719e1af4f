// Who is doing what, and who waits for whom.
import { h } from "../../lib/dom.js";
import { duration, isNumber } from "../../lib/format.js";
import { link } from "../../lib/route.js";
import { card, notice, table } from "../../lib/widgets.js";

// Ranks wait for each other in every step, so a shorter wait is not news.
const SUSPICIOUS_SECONDS = 3;
const MOST_NAMED = 6;

/**
 * Such as "ranks 0, 2 and 3".
 * @param {number[]} ranks
 */
function nameRanks(ranks) {
  if (ranks.length === 1) return `rank ${ranks[0]}`;
  const named = ranks.slice(0, Math.min(MOST_NAMED, ranks.length - 1));
  const rest = ranks.length - named.length;
  return `ranks ${named.join(", ")} and ${rest === 1 ? ranks[named.length] : `${rest} more`}`;
}

/** @param {Rank} rank @param {Job} job */
function waitersFor({ rank }, job) {
  return job.ranks.filter((other) => other.waiting_for.includes(rank)).map((other) => other.rank);
}

/**
 * CUDA and NCCL show no progress while they start.
 * @param {Job} job
 */
function isStartingGpus(job) {
  return job.kind === "train"
    && job.ranks.some(({ device, phase }) => device !== "cpu" && ["starting", "connecting"].includes(phase || ""));
}

/**
 * A user's program that reports nothing is idle for ever, so there only being waited for counts.
 * @param {Rank} rank @param {Job} job
 */
function isHoldingUp(rank, job) {
  const blamed = waitersFor(rank, job).length > 0 || (job.kind === "train" && !rank.waiting);
  return blamed && rank.idle_seconds >= SUSPICIOUS_SECONDS && !isStartingGpus(job);
}

/** @param {Job} job */
export function stallNotice(job) {
  if (isStartingGpus(job) && job.ranks.some((rank) => rank.idle_seconds >= SUSPICIOUS_SECONDS))
    return notice("info", "The GPUs are starting", h("p", null, "With many GPUs that can take a minute or more."));
  const rank = job.ranks.filter((each) => isHoldingUp(each, job)).sort((a, b) => b.idle_seconds - a.idle_seconds)[0];
  if (!rank) return null;
  const waiters = waitersFor(rank, job);
  const limit = job.spec.stall_timeout_seconds;
  return notice("warn", `Rank ${rank.rank} has made no progress for ${duration(rank.idle_seconds)}`, h("p", null,
    rank.phase && `Its phase is ${rank.phase}. `,
    waiters.length > 0 && `It holds up ${nameRanks(waiters)}. `,
    isNumber(limit) && `After ${duration(limit)} that counts as a stall.`));
}

/** @param {Rank} rank @param {Job} job */
function rankStatus(rank, job) {
  if (isHoldingUp(rank, job)) return h("span", { class: "badge failed" }, `Idle for ${duration(rank.idle_seconds)}`);
  if (!rank.waiting) return h("span", { class: "badge running" }, "Working");
  const where = rank.collective && rank.collective.operation;
  const text = rank.waiting_for.length ? `Waits for ${nameRanks(rank.waiting_for)}` : "Exchanging";
  const tone = rank.idle_seconds >= SUSPICIOUS_SECONDS ? "paused" : "";
  return h("span", { class: `badge ${tone}`, title: where && `In ${where}` }, text);
}

/** @param {Job} job */
export function renderRanks(job) {
  const severalHosts = new Set(job.ranks.map((rank) => rank.host).filter(Boolean)).size > 1;
  const rows = job.ranks.map((rank) => h("tr", null,
    h("td", { title: rank.pid && `Process ${rank.pid} on ${rank.host}` },
      h("a", { href: link(["jobs", job.id, "logs"], { rank: rank.rank }), title: "Its log" }, rank.rank),
      h("span", { class: "muted" }, ` ${rank.device}`), severalHosts && h("small", { class: "name" }, rank.host)),
    h("td", null, rank.phase),
    h("td", null, rankStatus(rank, job))));
  return rows.length > 0 && card("Ranks", table(["Rank", "Phase", "Status"], rows, "ranks"));
}
