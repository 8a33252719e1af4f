// The data as the model gets it: the first example or pair, and a classifier's labels.
import { h } from "../../lib/dom.js";
import { count, percent, plural } from "../../lib/format.js";
import { card, muted, numberCell, table } from "../../lib/widgets.js";

/** @typedef {{text: string, tokens: number, trained: boolean}} Segment */
/** @typedef {{tokens: number, targets: number, segments: Segment[]}} Example */

/** @param {Example} example @param {boolean} marked whether the trained part stands out */
function exampleText({ tokens, segments }, marked) {
  const shown = segments.reduce((sum, segment) => sum + segment.tokens, 0);
  return h("pre", { class: "example", tabindex: 0 },
    segments.map(({ text, trained }) => h(marked && trained ? "mark" : "span", null, text)), shown < tokens && "…");
}

/** @param {Example} example */
function trainedShare({ targets, tokens }) {
  return `${count(targets)} of ${plural(tokens, "token")}`;
}

/** @param {Example} chosen @param {Example} rejected */
function pairCard(chosen, rejected) {
  return card("First pair",
    h("section", { class: "chosen" }, h("h3", null, `Chosen: ${trainedShare(chosen)}`), exampleText(chosen, true)),
    h("section", { class: "rejected" }, h("h3", null, `Rejected: ${trainedShare(rejected)}`),
      exampleText(rejected, true)),
    muted("The model learns to prefer the first ", h("mark", null, "marked"), " answer to the second."));
}

/** @param {JobEvent[]} events */
export function renderExample(events) {
  const planned = events.find((event) => event.type === "plan");
  const { example, rejected_example: rejected } = planned ? planned.data : /** @type {Json} */ ({});
  if (!example) return null;
  if (rejected) return pairCard(example, rejected);
  const labelled = "label" in example;
  return card("First example", exampleText(example, !labelled), labelled
    ? muted(`The model reads ${plural(example.tokens, "token")}, and learns the label `, h("bdi", null, example.label))
    : muted("The model learns to predict the ", h("mark", null, "marked"), ` part: ${trainedShare(example)}.`));
}

/** @param {Job} job */
export function renderLabels({ plan }) {
  if (!plan || !plan.labels) return null;
  const counts = plan.label_counts || [];
  const total = counts.reduce((sum, each) => sum + each, 0);
  const rows = plan.labels.map((label, index) => h("tr", null,
    h("td", { class: "name", title: label }, label), numberCell(count(counts[index])),
    numberCell(percent(counts[index] / total))));
  return card("Labels", table(["Label", "Examples#", "Share#"], rows, "labels"));
}
