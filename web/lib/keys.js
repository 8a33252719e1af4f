// A key presses, or focuses, the element that names it in aria-keyshortcuts.
import { ask } from "./dialog.js";
import { find, h } from "./dom.js";

const HELP = [
  ["g", "Go to the jobs"],
  ["n", "New job"],
  ["/", "Filter the jobs"],
  ["j k", "Next and previous job; Enter opens it"],
  ["x", "Select that job"],
  ["c", "Compare the selected jobs"],
  ["1 2 … 7", "A job's tabs"],
  ["← →", "In a chart: read the values, point by point"],
  ["+ - 0", "In a chart: zoom in, out, and back to everything"],
  ["l", "Logarithmic scale"],
  ["t", "Light or dark"],
];

function showHelp() {
  const rows = HELP.map(([keys, effect]) => [
    h("dt", null, keys.split(" ").map((key) => (key === "…" ? "… " : h("kbd", null, key)))),
    h("dd", null, effect),
  ]);
  ask({ title: "Keys", body: h("dl", { class: "keys" }, rows) });
}

/** @param {number} by */
function moveAmongRows(by) {
  const rows = [...document.querySelectorAll("tr[data-job]")];
  const row = rows[rows.findIndex((candidate) => candidate.contains(document.activeElement)) + by];
  if (row) find(row, "a").focus();
}

/** @param {string} key @returns {boolean} whether it meant anything */
function press(key) {
  if (key === "j" || key === "k") {
    moveAmongRows(key === "j" ? 1 : -1);
    return true;
  }
  const target = key === "x"
    ? document.querySelector("tr[data-job]:focus-within input")
    : document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (!(target instanceof HTMLElement) || target.hidden) return false;
  if (target.matches("[type=search]")) target.focus();
  else target.click();
  return true;
}

export function listenForKeys() {
  find(document, "#help").onclick = showHelp;
  document.addEventListener("keydown", (event) => {
    const typing = "dialog[open], :focus:is(textarea, select, input:not([type=checkbox], [type=range]))";
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector(typing)) return;
    if (press(event.key)) event.preventDefault();
  });
}
