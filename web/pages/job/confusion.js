// What a classifier took each label's examples for.
import { h, patch } from "../../lib/dom.js";
import { count, percent, plural } from "../../lib/format.js";
import { card, muted, stepChooser } from "../../lib/widgets.js";

// A cell gets one shade for each of these that its share of the row exceeds.
const SHADES = [0, 0.05, 0.2, 0.5, 0.8];
// With more labels, cells are small and the predicted labels stand upright.
const MOST_ROOMY_LABELS = 8;
const LISTED_MISTAKES = 5;

/** @param {number[]} row */
function sum(row) {
  return row.reduce((total, each) => total + each, 0);
}

/** @param {string} label @param {string} scope */
function labelHeading(label, scope) {
  return h("th", { scope, title: label }, h("span", { class: "name" }, label));
}

/** @param {string[]} labels @param {number[]} row @param {number} truth */
function matrixRow(labels, row, truth) {
  const total = sum(row);
  const cells = row.map((examples, predicted) => {
    const shade = SHADES.filter((least) => examples / total > least).length;
    const title = examples > 0 &&
      `${percent(examples / total)} of “${labels[truth]}” taken for “${labels[predicted]}”`;
    return h("td", { class: `shade-${shade}${predicted === truth ? " right" : ""}`, title }, count(examples));
  });
  return h("tr", null, labelHeading(labels[truth], "row"), cells,
    h("td", { class: "recall" }, percent(row[truth] / total)));
}

/** @param {string[]} labels @param {number[][]} rows */
function matrix(labels, rows) {
  const corner = h("td", null, h("div", null, "Predicted →"), h("div", null, "True ↓"));
  return h("div", { class: "scrolls matrix", tabindex: 0, role: "region", "aria-label": "Confusion matrix" },
    h("table", {
      class: labels.length > MOST_ROOMY_LABELS ? "confusion dense" : "confusion",
      "aria-label": "Examples, with a row for each true label and a column for each predicted one",
    },
    h("thead", null, h("tr", null, corner, labels.map((label) => labelHeading(label, "col")),
      h("th", { scope: "col", class: "recall" }, "Recall"))),
    h("tbody", null, rows.map((row, truth) => matrixRow(labels, row, truth)))));
}

/**
 * In a large matrix these may lie out of sight.
 * @param {string[]} labels @param {number[][]} rows
 */
function commonMistakes(labels, rows) {
  const items = rows
    .flatMap((row, truth) => row.map((examples, predicted) => ({ examples, truth, predicted })))
    .filter(({ examples, truth, predicted }) => examples > 0 && truth !== predicted)
    .sort((a, b) => b.examples - a.examples)
    .slice(0, LISTED_MISTAKES)
    .map(({ examples, truth, predicted }) => h("li", null, h("bdi", null, labels[truth]), " taken for ",
      h("bdi", null, labels[predicted]), `: ${count(examples)} of ${plural(sum(rows[truth]), "example")}`));
  return items.length > 0 && [h("h3", null, "The most common mistakes"), h("ol", { class: "mistakes" }, items)];
}

export class Confusion {
  constructor() {
    this.element = h("div", { hidden: true });
    /** @type {string[]} */
    this.labels = [];
    /** @type {Measurement[]} */
    this.evaluations = [];
    /**
     * Null follows the latest.
     * @type {number | null}
     */
    this.chosen = null;
  }

  /** @param {Job} job @param {Measurement[]} evaluations */
  show({ plan }, evaluations) {
    if (!plan || !plan.labels || evaluations === this.evaluations) return;
    Object.assign(this, { labels: plan.labels, evaluations });
    this.render();
  }

  render() {
    const { labels, evaluations } = this;
    const shown = evaluations.find(({ step }) => step === this.chosen) || evaluations[evaluations.length - 1];
    this.element.hidden = !shown;
    if (!shown) return;
    const chooser = stepChooser(evaluations.map(({ step }) => step), shown.step, (step) => {
      this.chosen = step;
      this.render();
    });
    patch(this.element, card("Confusion matrix", shown.confusion
      ? [h("h3", null, chooser, " A cell's shade is its share of its row."), matrix(labels, shown.confusion),
        labels.length > MOST_ROOMY_LABELS && commonMistakes(labels, shown.confusion)]
      : muted(`None is kept for as many as ${plural(labels.length, "label")}.`)));
  }
}
