// The charts of one job or several, with one cursor, one zoom and one set of controls.
import { h, patch } from "../lib/dom.js";
import { count, isNumber } from "../lib/format.js";
import { refresh } from "../lib/poll.js";
import { remember } from "../lib/route.js";
import { muted, segments } from "../lib/widgets.js";
import { findMarks } from "./marks.js";
import { fillPanels } from "./panels.js";
import { Plot } from "./plot.js";

/** @typedef {import("./history.js").JobHistory} JobHistory */

const AXES = [["step", "Step"], ["tokens_seen", "Tokens"], ["time", "Time"]];
const USUAL_SMOOTHING = 0.6;
const MOST_SMOOTHING = 0.99;

/** @param {URLSearchParams} query @returns {View} */
function readView(query) {
  const [from, to, smoothing] = ["from", "to", "smoothing"].map((name) => parseFloat(query.get(name) || ""));
  return {
    axis: (AXES.find(([axis]) => axis === query.get("x")) || AXES[0])[0],
    smoothing: smoothing >= 0 && smoothing <= MOST_SMOOTHING ? smoothing : USUAL_SMOOTHING,
    log: query.has("log"),
    lead: query.get("chart") || "",
    zoom: from >= 0 && from < to && isNumber(to) ? { from, to } : null,
  };
}

/** @param {View} view */
function rememberView({ axis, smoothing, log, lead, zoom }) {
  remember({
    x: axis === "step" ? null : axis,
    smoothing: smoothing === USUAL_SMOOTHING ? null : smoothing,
    log: log ? 1 : null,
    chart: lead,
    from: zoom && zoom.from,
    to: zoom && zoom.to,
  });
}

export class Board {
  /** @param {Route} route @param {boolean} compared @param {AbortSignal} signal */
  constructor(route, compared, signal) {
    this.compared = compared;
    this.view = readView(route.query);
    /** @type {JobHistory[]} */
    this.histories = [];
    /** @type {JobHistory[]} */
    this.background = [];
    /** @type {Map<string, Plot>} */
    this.plots = new Map();
    this.drawn = "";
    this.end = 1;
    this.controls = h("div", { class: "toolbar" });
    this.grid = h("div", { class: compared ? "plots compared" : "plots" });
    this.element = h("div", { class: "board" }, this.controls, this.grid);
    window.addEventListener("themechange", () => this.draw(), { signal });
    signal.addEventListener("abort", () => this.plots.forEach((plot) => plot.chart.destroy()));
  }

  /**
   * Draws them, unless nothing has changed.
   * @param {JobHistory[]} histories @param {JobHistory[]} [background] those that are drawn faintly
   */
  show(histories, background = []) {
    const state = [histories, background].map((some) => some.map(({ id, version }) => `${id}@${version}`)).join(";");
    Object.assign(this, { histories, background });
    if (state !== this.drawn) this.draw();
    this.drawn = state;
  }

  /** @param {Partial<View>} changes */
  change(changes) {
    this.view = { ...this.view, ...changes };
    rememberView(this.view);
    this.draw();
    if ("zoom" in changes) refresh();
  }

  /** @param {number | null} x */
  point(x) {
    for (const plot of this.plots.values()) plot.showCursor(x);
  }

  /** @param {Span | null} span */
  zoom(span) {
    const zoom = span && { from: Math.max(0, Math.floor(span.from)), to: Math.ceil(Math.min(this.end, span.to)) };
    this.change({ zoom: zoom && zoom.from < zoom.to && (zoom.from > 0 || zoom.to < this.end) ? zoom : null });
  }

  /** @returns {Mark[]} */
  marks() {
    if (this.compared) return [];
    return this.histories.flatMap((history) => {
      const place = history.placer(this.view.axis);
      return findMarks(history.events, history.overview).map(({ step, label }) => ({ x: place({ step }), label }));
    });
  }

  draw() {
    const filled = fillPanels(this.histories, this.background, this.view.axis, this.compared)
      .sort((a, b) => Number(b.panel.title === this.view.lead) - Number(a.panel.title === this.view.lead));
    const titles = filled.map(({ panel }) => panel.title);
    for (const [title, plot] of this.plots) {
      if (titles.includes(title)) continue;
      plot.chart.destroy();
      this.plots.delete(title);
    }
    const plots = filled.map(({ panel }) => this.plots.get(panel.title) || new Plot(panel, this));
    plots.forEach((plot, index) => this.plots.set(titles[index], plot));
    const waiting = this.histories.some((history) => history.overview.length)
      ? "Nothing was reported along this axis."
      : "Charts appear with the first step.";
    patch(this.grid, plots.length ? plots.map((plot) => plot.element) : h("div", { class: "card" }, muted(waiting)));

    const ends = filled.flatMap(({ lines }) => lines.map(({ points }) => points[points.length - 1].x));
    this.end = Math.max(1, ...ends);
    const span = this.view.zoom || { from: 0, to: this.end };
    const marks = this.marks();
    plots.forEach((plot, index) => plot.draw(filled[index].lines, marks, this.view, span));
    patch(this.controls, this.histories.some(({ overview, evaluations }) => overview.length + evaluations.length) &&
      this.renderControls(span));
  }

  /**
   * Says so when the charts leave steps out.
   * @param {Span} span
   */
  sampling({ from, to }) {
    const strides = this.histories.map((history) => {
      const place = history.placer(this.view.axis);
      const shown = history.steps().filter((record) => place(record) >= from && place(record) <= to);
      return shown.length > 1 ? (shown[shown.length - 1].step - shown[0].step) / (shown.length - 1) : 1;
    });
    const stride = Math.max(1, ...strides);
    return stride > 1 ? `About 1 step in ${count(Math.max(2, stride))} is shown. Drag to zoom.` : "Drag to zoom.";
  }

  /** @param {Span} span */
  renderControls(span) {
    const { axis, smoothing, log, zoom } = this.view;
    /** @param {Event & {target: HTMLInputElement}} event */
    const oninput = (event) => {
      this.view.smoothing = event.target.valueAsNumber;
      this.draw();
    };
    const onchange = () => rememberView(this.view); // browsers limit how often the address may change
    const range = { type: "range", min: 0, max: MOST_SMOOTHING, step: 0.01 };
    const slider = h("input", { ...range, value: smoothing, oninput, onchange });
    const toggleLog = () => this.change({ log: !log });
    return [
      segments("Horizontal axis", AXES, axis, (chosen) => this.change({ axis: chosen, zoom: null })),
      h("button", { "aria-pressed": String(log), "aria-keyshortcuts": "l", onclick: toggleLog }, "Log scale"),
      h("label", { class: "slider" }, "Smoothing", slider, h("output", null, smoothing.toFixed(2))),
      h("span", { class: "muted hint" }, this.sampling(span)),
      zoom && h("button", { onclick: () => this.zoom(null) }, "Reset zoom"),
    ];
  }
}
