// The steps at which something happened that explains a kink in a chart.
import { isNumber, plural } from "../lib/format.js";

/**
 * The step that each attempt went on from: where it restarted, or else the last save before it.
 * @param {JobEvent[]} events
 */
function attemptStarts(events) {
  /** @type {Map<number, number>} */
  const starts = new Map();
  let saved = 0;
  for (const { type, attempt, data } of events) {
    if (type === "restarted" && isNumber(data.step)) starts.set(attempt, (saved = data.step));
    else if (!starts.has(attempt)) starts.set(attempt, saved);
    if (type === "checkpoint" && isNumber(data.step)) saved = data.step;
  }
  return starts;
}

/** @param {Json} data of a micro_batch_reduced event */
function reduction({ from, to, from_tokens: fromTokens, to_tokens: toTokens }) {
  return from === to ? `micro-batch ${fromTokens} → ${toTokens} tokens` : `micro-batch ${from} → ${to}`;
}

/** @param {JobEvent[]} events @param {Measurement[]} steps @returns {{step: number, label: string}[]} */
export function findMarks(events, steps) {
  const starts = attemptStarts(events);
  /** @type {Map<number, Map<string, string>>} the latest label of each kind, by step */
  const marks = new Map();
  /** @param {number} step @param {string} kind @param {string} label */
  const add = (step, kind, label) => marks.set(step, (marks.get(step) || new Map()).set(kind, label));
  /** @param {number} attempt */
  const start = (attempt) => starts.get(attempt) || 0;

  for (const { type, attempt } of events) if (type === "restarted") add(start(attempt), type, "restart");
  for (let i = 1; i < steps.length; i++) {
    const [before, after] = [steps[i - 1], steps[i]];
    const step = before.attempt === after.attempt ? before.step : Math.max(before.step, start(after.attempt));
    /** @param {string} member */
    const changed = (member) => isNumber(before[member]) && isNumber(after[member]) && before[member] !== after[member];
    if (changed("workers")) add(step, "workers", `${before.workers} → ${plural(after.workers, "worker")}`);
    if (changed("effective_batch_size"))
      add(step, "batch", `batch ${before.effective_batch_size} → ${after.effective_batch_size}`);
    if (changed("micro_batch_size"))
      add(step, "micro_batch_reduced", `micro-batch ${before.micro_batch_size} → ${after.micro_batch_size}`);
  }
  for (const { type, attempt, data } of events)
    if (type === "micro_batch_reduced") add(start(attempt), type, reduction(data));

  return [...marks].sort(([a], [b]) => a - b).map(([step, kinds]) => ({ step, label: [...kinds.values()].join(", ") }));
}
