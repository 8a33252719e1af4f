// What the model wrote before training, beside what it writes later.
import { h, patch } from "../../lib/dom.js";
import { count, isNumber } from "../../lib/format.js";
import { card, stepChooser } from "../../lib/widgets.js";

/**
 * Each step's samples by their index, less those of steps that a restart took back.
 * @param {JobEvent[]} events @returns {Map<number, Map<number, Json>>}
 */
export function samplesByStep(events) {
  const steps = new Map();
  for (const { type, data } of events) {
    if (type === "restarted") for (const step of steps.keys()) if (step > data.step) steps.delete(step);
    if (type === "sample" && isNumber(data.step))
      steps.set(data.step, (steps.get(data.step) || new Map()).set(data.index, data));
  }
  return steps;
}

/** @param {unknown} prompt a string, or a conversation */
export function promptText(prompt) {
  return Array.isArray(prompt) ? prompt.map(({ role, content }) => `${role}: ${content}\n`).join("") : String(prompt);
}

/**
 * Base models often write nothing but line breaks, which would look like no answer at all.
 * @param {string} text
 */
export function showBlankLines(text) {
  return text.replace(/\n+$|\n{3,}/g, (breaks) => "↵".repeat(breaks.length));
}

/** @param {Json} sample */
export function writtenText({ text, finish_reason: reason }) {
  return [showBlankLines(String(text || "")), reason !== "stop" && "…"];
}

/** @param {Json | undefined} sample */
function sampleText(sample) {
  return h("pre", { class: "sample" },
    sample && [h("span", { class: "muted" }, promptText(sample.prompt)), writtenText(sample)]);
}

export class Samples {
  constructor() {
    this.element = h("div");
    /** @type {JobEvent[]} */
    this.events = [];
    /**
     * Null follows the latest.
     * @type {number | null}
     */
    this.chosen = null;
  }

  /** @param {JobEvent[]} events */
  show(events) {
    if (events === this.events) return;
    this.events = events;
    this.render();
  }

  render() {
    const samples = samplesByStep(this.events);
    const [first, ...later] = [...samples.keys()].sort((a, b) => a - b);
    const before = samples.get(first);
    const step = later.find((known) => known === this.chosen) || later[later.length - 1];
    const after = samples.get(step);
    const chooser = stepChooser(later, step, (chosen) => {
      this.chosen = chosen;
      this.render();
    });
    patch(this.element, before && card("Samples", h("div", { class: "samples" },
      h("h3", null, first ? `At step ${count(first)}` : "Before training"),
      h("h3", null, after ? chooser : "After the next evaluation"),
      [...before].map(([index, sample]) => [sampleText(sample), sampleText(after && after.get(index))]))));
  }
}
