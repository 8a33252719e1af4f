import { Board } from "../charts/board.js";
import { PALETTE_SIZE } from "../charts/plot.js";
import { h } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { notFound } from "../lib/widgets.js";
import { compareChosen } from "./compare/chosen.js";
import { ComparedSamples } from "./compare/samples.js";
import { Sweep } from "./compare/sweep.js";

export const MOST_COMPARED = PALETTE_SIZE;

/**
 * The parts of the page, from its head to its foot.
 * @typedef {{top: HTMLElement, board: Board, bottom: HTMLElement, samples: ComparedSamples}} Frame
 */

/** @type {Page} */
export function comparePage(root, route, signal) {
  const ids = [...new Set((route.query.get("jobs") || "").split(",").filter(Boolean))];
  const group = route.query.get("sweep");
  if ((!ids.length && !group) || ids.length > MOST_COMPARED) {
    root.append(notFound(`Select up to ${MOST_COMPARED} jobs to compare.`));
    return;
  }
  const [top, bottom] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const frame = { top, board: new Board(route, true, signal), bottom, samples: new ComparedSamples(route.query) };
  root.append(top, frame.board.element, bottom, frame.samples.element);
  document.title = "Compare · Lockstep";
  const sweep = group && new Sweep(group, ids, route.query, frame);
  poll(signal, sweep ? () => sweep.update(signal) : compareChosen(ids, frame, signal));
}
