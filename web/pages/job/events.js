import { h, patch } from "../../lib/dom.js";
import { moment, words } from "../../lib/format.js";
import { remember } from "../../lib/route.js";
import { flatten } from "../../lib/spec.js";
import { muted, numberCell, segments, table } from "../../lib/widgets.js";

const PAGE_EVENTS = 200;
const TONES = new Map([
  ["worker_died", "failed"],
  ["worker_stalled", "failed"],
  ["worker_quiet", "paused"],
  ["effective_batch_changed", "paused"],
  ["restarted", "paused"],
  ["micro_batch_reduced", "paused"],
  ["peer_to_peer_disabled", "paused"],
  ["early_stopped", "succeeded"],
  ["state", "running"],
]);

/**
 * Strings are not quoted, so that a stack or a log's tail keeps its lines.
 * @param {Json} data
 */
function describe(data) {
  return [...flatten(data)].map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    return `${name}:${text.includes("\n") ? "\n" : " "}${text}`;
  }).join("\n");
}

/** @param {JobEvent} event */
function eventRow({ id, time, type, attempt, message, data }) {
  const details = Object.keys(data).length > 0 &&
    h("details", null, h("summary", null, message || "Details"), h("pre", null, describe(data)));
  return h("tr", { "data-key": id },
    h("td", { class: "muted" }, moment(time)),
    h("td", null, h("span", { class: `badge ${TONES.get(type) || ""}` }, words(type))),
    h("td", { class: "message" }, details || message),
    numberCell(attempt));
}

/** @type {import("../job.js").TabMaker} */
export function eventsTab(root, history, { query }) {
  let type = query.get("type") || "";
  let limit = PAGE_EVENTS;
  /** @type {JobEvent[] | null} */
  let drawn = null;

  function draw() {
    drawn = history.events;
    const types = ["", ...new Set(drawn.map((event) => event.type))];
    const chosen = drawn.filter((event) => !type || event.type === type);
    const rows = chosen.slice(-limit).reverse().map(eventRow);
    patch(root, h("div", { class: "stack" },
      segments("Type", types.map((name) => [name, words(name || "all")]), type, choose),
      h("div", { class: "card flush" },
        rows.length ? table(["Time", "Event", "", "Attempt#"], rows, "events") : muted("No events.")),
      chosen.length > limit && h("button", { onclick: showMore }, "Show earlier events")));
  }

  /** @param {string} name */
  function choose(name) {
    remember({ type: (type = name) });
    draw();
  }

  function showMore() {
    limit += PAGE_EVENTS;
    draw();
  }

  return { render: () => drawn === history.events || draw() };
}
