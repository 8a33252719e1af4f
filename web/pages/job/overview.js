import { Board } from "../../charts/board.js";
import { h, patch } from "../../lib/dom.js";
import { hasEnded } from "../../lib/job.js";
import { Confusion } from "./confusion.js";
import { renderExample, renderLabels } from "./examples.js";
import { renderPlan } from "./plan.js";
import { renderRanks } from "./ranks.js";
import { Samples } from "./samples.js";

/** @type {import("../job.js").TabMaker} */
export function overviewTab(root, history, route, signal) {
  const board = new Board(route, false, signal);
  const samples = new Samples();
  const confusion = new Confusion();
  const side = h("aside");
  const main = h("div", { class: "stack" }, board.element, confusion.element, samples.element);
  root.append(h("div", { class: "columns" }, main, side));
  return {
    fetch: () => history.focus(board.view, signal),
    render(job) {
      main.hidden = (hasEnded(job) || job.spec.dry_run) && !history.overview.length && !history.evaluations.length;
      board.show([history]);
      confusion.show(job, history.evaluations);
      samples.show(history.events);
      patch(side, renderRanks(job), renderPlan(job), renderExample(history.events), renderLabels(job));
    },
  };
}
