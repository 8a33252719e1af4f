// One chart. Chart.js draws the axes and lines; the cursor and the selection are elements above the canvas, so that
// pointing redraws nothing.
import { h, patch } from "../lib/dom.js";
import { count, percent, tick } from "../lib/format.js";
import { themeColor } from "../lib/theme.js";
import { horizontalAxis, linearAxis, logAxis, shareAxis } from "./axes.js";
import { nearestIndex, smooth, within } from "./series.js";

/**
 * @typedef {{point: (x: number | null) => void, zoom: (span: Span | null) => void,
 *            change: (changes: Partial<View>) => void}} Listener
 */

export const PALETTE_SIZE = 8;
const LEAST_DRAG_PIXELS = 8;
const MOST_DOTS = 60;
const LONGEST_SHORT_LABEL = 20;

/** @param {number} color */
export function swatch(color) {
  return h("i", { class: `swatch series-${color % PALETTE_SIZE}` });
}

/**
 * A label that would run into the one before is left out.
 * @param {import("chart.js").Chart} chart @param {Mark[]} marks @param {boolean} labelled
 */
function drawMarks({ ctx, chartArea, scales }, marks, labelled) {
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = themeColor("warn");
  ctx.font = `11px ${Chart.defaults.font.family}`;
  ctx.setLineDash([3, 3]);
  let free = 0;
  for (const { x, label } of marks.filter((mark) => mark.x >= scales.x.min && mark.x <= scales.x.max)) {
    const at = Math.round(scales.x.getPixelForValue(x)) + 0.5;
    ctx.beginPath();
    ctx.moveTo(at, chartArea.top);
    ctx.lineTo(at, chartArea.bottom);
    ctx.stroke();
    const width = ctx.measureText(label).width;
    const left = Math.max(chartArea.left, Math.min(at - width / 2, chartArea.right - width));
    if (!labelled || left < free) continue;
    ctx.fillText(label, left, chartArea.top - 5);
    free = left + width + 8;
  }
  ctx.restore();
}

/**
 * A smoothed line lies over a faint one of the true values.
 * @param {Line} line @param {number} smoothing @param {Span} span
 * @returns {import("chart.js").ChartDataset<"line", Point[]>[]}
 */
function toDatasets({ label, color, points, sparse, faint }, smoothing, span) {
  const ink = faint ? `${themeColor("faint-series")}70` : themeColor(`series-${color % PALETTE_SIZE}`);
  const data = within(points, span);
  const pointRadius = data.length === 1 || (sparse && data.length <= MOST_DOTS) ? 3 : 0;
  const line = { label, data, borderColor: ink, backgroundColor: ink, borderWidth: 1.75, pointRadius };
  const smoothed = smoothing && !sparse ? within(smooth(points, smoothing), span) : data;
  if (faint) return [{ ...line, data: smoothed, borderWidth: 1, pointRadius: pointRadius / 2, order: 2 }];
  if (sparse) return [{ ...line, borderDash: [5, 4], order: -1, clip: 4 }];
  if (!smoothing) return [line];
  return [
    { ...line, borderColor: `${ink}50`, borderWidth: 1, order: 1 },
    { ...line, label: `${label} smoothed`, data: smoothed },
  ];
}

export class Plot {
  /** @param {import("./panels.js").Panel} panel @param {Listener} listener */
  constructor(panel, listener) {
    this.panel = panel;
    this.listener = listener;
    /** @type {Line[]} */
    this.lines = [];
    /** @type {Mark[]} */
    this.marks = [];
    /** @type {number | null} */
    this.cursor = null;
    this.span = { from: 0, to: 1 };
    this.leads = false; // the first chart is the large one, and labels the marks

    const canvas = h("canvas", { role: "img", "aria-label": `Chart: ${panel.title}` });
    const onclick = () => listener.change({ lead: panel.title });
    const enlarge = h("button", { title: "Make this the large chart", onclick }, panel.title);
    this.legend = h("div", { class: "legend" });
    this.overlay = h("div", { class: "overlay" });
    this.selection = h("div", { class: "selection", hidden: true });
    this.area = h("div", { class: "area", tabindex: 0, role: "group", "aria-label": panel.title },
      canvas, this.overlay, this.selection);
    this.element = h("figure", { class: "card plot", "data-key": panel.title },
      h("figcaption", null, h("h2", null, enlarge), this.legend), this.area);

    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    Chart.defaults.font.size = 11;
    this.chart = new Chart(canvas, {
      type: "line",
      data: { datasets: [] },
      options: {
        animation: false,
        parsing: false,
        maintainAspectRatio: false,
        events: [],
        elements: { line: { borderJoinStyle: "round" } },
        plugins: { legend: { display: false }, tooltip: { enabled: false } },
      },
      plugins: [{ id: "marks", afterDatasetsDraw: (chart) => drawMarks(chart, this.marks, this.leads) }],
    });
    this.listenToPointer();
    this.area.onkeydown = (event) => this.press(event);
    this.area.onblur = () => listener.point(null);
  }

  /** @param {Line[]} lines @param {Mark[]} marks @param {View} view @param {Span} span */
  draw(lines, marks, view, span) {
    const { noisy, linear, fromZero = false, format } = this.panel;
    Object.assign(this, { marks, span, leads: !this.element.previousElementSibling });
    this.lines = lines.filter(({ faint }) => !faint);
    this.legend.classList.toggle("roomy", this.lines.some(({ label }) => label.length > LONGEST_SHORT_LABEL));
    this.chart.data.datasets = lines.flatMap((line) => toDatasets(line, noisy ? view.smoothing : 0, span));
    const shown = lines.flatMap((line) => within(line.points, span));
    const positive = noisy && !linear && view.log ? shown.filter(({ y }) => y > 0) : [];
    const rows = this.leads ? 7 : 5;
    this.chart.options.layout = { padding: { top: this.leads && marks.length ? 18 : 4, right: 6 } };
    this.chart.options.scales = {
      x: horizontalAxis(view.axis, span, this.leads ? 9 : 6),
      y: positive.length ? logAxis(positive, rows)
      : format === percent ? shareAxis(shown, rows)
      : linearAxis(tick, rows, fromZero),
    };
    this.chart.update();
    this.showCursor(this.cursor);
  }

  /**
   * The legend gives the true values nearest to the cursor, or the last ones.
   * @param {number | null} cursor
   */
  showCursor(cursor) {
    this.cursor = cursor;
    const read = this.lines.map(({ points }) => points[nearestIndex(points, cursor === null ? this.span.to : cursor)]);
    patch(this.legend, this.lines.map(({ label, color }, index) => h("span", null,
      label && [swatch(color), h("span", { class: "name" }, label)],
      h("b", null, this.panel.format(read[index].y)),
      cursor !== null && h("small", null, `step ${count(read[index].step)}`))));
    this.overlay.replaceChildren();
    if (cursor === null) return;
    const { x, y } = this.chart.scales;
    this.overlay.append(this.band(h("div", { class: "cursor" }), cursor, cursor));
    read.forEach((point, index) => {
      if (point.x < this.span.from || point.x > this.span.to) return;
      const dot = this.overlay.appendChild(swatch(this.lines[index].color));
      Object.assign(dot.style, { left: `${x.getPixelForValue(point.x)}px`, top: `${y.getPixelForValue(point.y)}px` });
    });
  }

  /**
   * Stretches an element over the chart's height, between two values of x.
   * @param {HTMLElement} element @param {number} a @param {number} b
   */
  band(element, a, b) {
    const [left, right] = [Math.min(a, b), Math.max(a, b)].map((x) => this.chart.scales.x.getPixelForValue(x));
    const { top, height } = this.chart.chartArea;
    const box = { left, top, height, width: right - left };
    for (const [name, pixels] of Object.entries(box)) element.style.setProperty(name, `${pixels}px`);
    return element;
  }

  /** @param {PointerEvent} event */
  valueAt(event) {
    const value = this.chart.scales.x.getValueForPixel(event.clientX - this.area.getBoundingClientRect().left);
    return Math.max(this.span.from, Math.min(this.span.to, Number(value)));
  }

  listenToPointer() {
    const { area, listener, selection } = this;
    /** @type {{x: number, pixel: number} | null} */
    let anchor = null;
    const release = () => {
      anchor = null;
      selection.hidden = true;
    };
    area.onpointerdown = (event) => {
      if (event.button) return;
      anchor = { x: this.valueAt(event), pixel: event.clientX };
      area.setPointerCapture(event.pointerId);
    };
    area.onpointermove = (event) => {
      listener.point(this.valueAt(event));
      if (anchor) this.band(selection, anchor.x, this.valueAt(event)).hidden = false;
    };
    area.onpointerup = (event) => {
      const x = this.valueAt(event);
      if (anchor && Math.abs(event.clientX - anchor.pixel) >= LEAST_DRAG_PIXELS && x !== anchor.x)
        listener.zoom({ from: Math.min(anchor.x, x), to: Math.max(anchor.x, x) });
      release();
    };
    area.onpointercancel = release;
    area.onpointerleave = () => listener.point(null);
    area.ondblclick = () => listener.zoom(null);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.lines.length) return;
    const { from, to } = this.span;
    const { points } = this.lines[0];
    const index = nearestIndex(points, this.cursor === null ? to : this.cursor);
    /** @param {number} by */
    const move = (by) => {
      const distance = this.cursor === null ? 0 : by * (event.shiftKey ? 25 : 1);
      const { x } = points[Math.max(0, Math.min(points.length - 1, index + distance))];
      this.listener.point(Math.max(from, Math.min(to, x)));
    };
    /** @param {number} factor */
    const scale = (factor) => {
      const centre = this.cursor === null ? (from + to) / 2 : this.cursor;
      this.listener.zoom({ from: centre - (centre - from) * factor, to: centre + (to - centre) * factor });
    };
    if (event.key === "ArrowLeft") move(-1);
    else if (event.key === "ArrowRight") move(1);
    else if (event.key === "+" || event.key === "=") scale(0.5);
    else if (event.key === "-") scale(2);
    else if (event.key === "0") this.listener.zoom(null);
    else return;
    event.preventDefault();
  }
}
