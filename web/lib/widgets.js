import { h } from "./dom.js";
import { count } from "./format.js";

/** @param {Child} title @param {...Child} body */
export function card(title, ...body) {
  return h("section", { class: "card", "data-key": typeof title === "string" && title }, h("h2", null, title), body);
}

/** @param {string} tone "bad", "warn" or "info" @param {string} title @param {...Child} body */
export function notice(tone, title, ...body) {
  return h("div", { class: `notice ${tone}`, "data-key": tone }, h("strong", null, title), body);
}

/** @param {...Child} text */
export function muted(...text) {
  return h("p", { class: "muted" }, text);
}

/** @param {string} message */
export function notFound(message) {
  return h("div", { class: "empty" }, h("h1", null, message), h("a", { href: "#/" }, "See all jobs"));
}

/**
 * A heading that ends in # is over numbers, and one that is a cell already stays as it is.
 * @param {Child[]} headings @param {Child} rows @param {string} [kind]
 */
export function table(headings, rows, kind) {
  const cells = headings.map((heading) => {
    if (heading instanceof HTMLTableCellElement) return heading;
    const numeric = typeof heading === "string" && heading.endsWith("#");
    return h("th", { scope: "col", class: numeric && "number" }, numeric ? heading.slice(0, -1) : heading);
  });
  const head = h("thead", null, h("tr", null, cells));
  return h("div", { class: "scrolls" }, h("table", { class: kind }, head, h("tbody", null, rows)));
}

/** @param {string} label @param {Element} control @param {Child} [hint] */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", null, label), control, hint && h("small", null, hint));
}

/** @param {Child} value @param {string} [title] which stands beside it where the table has no room for headings */
export function numberCell(value, title) {
  return h("td", { class: "number", "data-title": title }, value);
}

/**
 * Buttons of which one is pressed.
 * @param {string} label @param {string[][]} choices each a value and its text
 * @param {string} chosen @param {(value: string) => void} choose
 */
export function segments(label, choices, chosen, choose) {
  return h("div", { class: "segments", role: "group", "aria-label": label }, choices.map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text)));
}

/**
 * `choose` gets null for the last of the steps, which stands for whichever is the latest.
 * @param {number[]} steps @param {number} shown @param {(step: number | null) => void} choose
 */
export function stepChooser(steps, shown, choose) {
  /** @param {Event & {target: HTMLSelectElement}} event */
  const onchange = ({ target }) => choose(target.selectedIndex === steps.length - 1 ? null : Number(target.value));
  const options = steps.map((step) => h("option", { value: step, selected: step === shown }, count(step)));
  return h("label", { class: "chooser" }, "After step ", h("select", { name: "step", onchange }, options));
}

/** @param {string} name @param {string} text */
export function saveText(name, text) {
  const url = URL.createObjectURL(new Blob([text]));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}
