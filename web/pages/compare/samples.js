// What several jobs' models wrote after the same prompts.
import { swatch } from "../../charts/plot.js";
import { h, patch } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { jobName } from "../../lib/job.js";
import { remember } from "../../lib/route.js";
import { card, stepChooser } from "../../lib/widgets.js";
import { promptText, samplesByStep, writtenText } from "../job/samples.js";

/** @typedef {import("../../charts/history.js").JobHistory} JobHistory */

export class ComparedSamples {
  /** @param {URLSearchParams} query */
  constructor(query) {
    this.element = h("div", { hidden: true });
    /** @type {JobHistory[]} */
    this.histories = [];
    this.drawn = "";
    /**
     * Null follows the latest.
     * @type {number | null}
     */
    this.chosen = query.get("step") ? Number(query.get("step")) : null;
  }

  /** @param {JobHistory[]} histories in the order of their colours */
  show(histories) {
    const state = histories.map(({ id, version }) => `${id}@${version}`).join();
    this.histories = histories;
    if (state !== this.drawn) this.render();
    this.drawn = state;
  }

  /**
   * Each prompt's answers. Jobs sample at different steps, so each gives its last up to `limit`.
   * @param {Map<number, Map<number, Json>>[]} samples of each job @param {number} limit
   */
  answers(samples, limit) {
    /** @type {Map<string, Element[]>} */
    const answers = new Map();
    this.histories.forEach(({ id, job }, color) => {
      const step = Math.max(...[...samples[color].keys()].filter((each) => each <= limit));
      for (const sample of (samples[color].get(step) || new Map()).values()) {
        const prompt = promptText(sample.prompt);
        const name = h("span", { class: "name" }, job ? jobName(job) : id);
        answers.set(prompt, [...(answers.get(prompt) || []), h("figure", null,
          h("figcaption", { class: "titled" }, swatch(color), name,
            step !== limit && h("small", null, `at step ${count(step)}`)),
          h("pre", { class: "sample" }, writtenText(sample)))]);
      }
    });
    return answers;
  }

  render() {
    const samples = this.histories.map(({ events }) => samplesByStep(events));
    const steps = [...new Set(samples.flatMap((each) => [...each.keys()]))].sort((a, b) => a - b);
    const shown = this.chosen !== null && steps.includes(this.chosen) ? this.chosen : steps[steps.length - 1];
    const chooser = stepChooser(steps, shown, (step) => {
      remember({ step: (this.chosen = step) });
      this.render();
    });
    this.element.hidden = !steps.length;
    patch(this.element, card("Samples", h("h3", null, chooser), [...this.answers(samples, shown)].map(([prompt, all]) =>
      h("section", { class: "answers" }, h("pre", { class: "prompt" }, prompt), all))));
  }
}
