import { JobHistory } from "../charts/history.js";
import { h, patch } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { canBeTried, isIdle, jobName, totalSteps } from "../lib/job.js";
import { poll, unlessMissing } from "../lib/poll.js";
import { currentRoute, link } from "../lib/route.js";
import { notFound } from "../lib/widgets.js";
import { eventsTab } from "./job/events.js";
import { filesTab } from "./job/files.js";
import { logsTab } from "./job/logs.js";
import { overviewTab } from "./job/overview.js";
import { predictionsTab } from "./job/predictions.js";
import { specTab } from "./job/spec.js";
import { renderSummary } from "./job/summary.js";
import { tryTab } from "./job/try.js";

/**
 * A tab draws a job that has been fetched, and may fetch more for itself after each poll.
 * @typedef {{render: (job: Job) => void, fetch?: () => Promise<void>}} Tab
 * @typedef {(root: HTMLElement, history: JobHistory, route: Route, signal: AbortSignal) => Tab} TabMaker
 */

/** @type {[name: string, title: string, make: TabMaker, suits?: (job: Job) => boolean][]} */
const TABS = [
  ["", "Overview", overviewTab],
  ["events", "Events", eventsTab],
  ["logs", "Logs", logsTab],
  ["files", "Files", filesTab],
  ["spec", "Spec", specTab],
  ["predictions", "Predictions", predictionsTab, ({ spec }) => Boolean(spec.eval_dataset) && !spec.dry_run],
  ["try", "Try it", tryTab, canBeTried],
];

/**
 * The query goes along, so that the charts are as they were on coming back.
 * @param {string} id @param {string} open
 */
function tabLinks(id, open) {
  return TABS.map(([name, title], index) => {
    const href = () => link(["jobs", id, name].filter(Boolean), Object.fromEntries(currentRoute().query));
    const tab = h("a", {
      id: `tab-${name}`,
      href: href(),
      "aria-current": name === open && "page",
      "aria-keyshortcuts": index + 1,
      onclick: () => (tab.href = href()),
    }, title);
    return tab;
  });
}

/** @param {Job} job */
function windowTitle(job) {
  const total = totalSteps(job);
  const status = total && !isIdle(job) ? percent(Math.floor((100 * job.progress.step) / total) / 100) : job.state;
  return `${jobName(job)} (${status}) · Lockstep`;
}

/** @type {Page} */
export function jobPage(root, route, signal) {
  const [, id, tabName] = route.path;
  if (!id) {
    location.replace("#/");
    return;
  }
  const [name, , makeTab] = TABS.find(([known]) => known === tabName) || TABS[0];
  const history = JobHistory.of(id);
  const [summary, body] = [h("div", { class: "stack" }), h("div")];
  const links = tabLinks(id, name);
  const tabs = h("nav", { class: "tabs", "aria-label": "Job", hidden: true }, links);
  root.append(summary, tabs, body);
  const tab = makeTab(body, history, route, signal);

  function render() {
    const { job } = history;
    if (!job) return;
    document.title = windowTitle(job);
    TABS.forEach(([known, , , suits], index) => (links[index].hidden = known !== name && !!suits && !suits(job)));
    tabs.hidden = false;
    patch(summary, renderSummary(job, history.events));
    tab.render(job);
  }

  async function update() {
    await history.refresh(signal);
    render();
    if (!tab.fetch) return;
    await tab.fetch();
    render();
  }

  render();
  poll(signal, async () => {
    if ((await unlessMissing(update())) === null)
      patch(root, notFound("There is no such job. It may have been deleted."));
  });
}
