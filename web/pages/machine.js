// The devices, who holds them, and who is waiting.
import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { activity, jobLink } from "../lib/job.js";
import { link } from "../lib/route.js";
import { card, muted, notice } from "../lib/widgets.js";

const FETCHED_JOBS = 100;
const SHOWN_JOBS = 8;

/** @typedef {{devices: Device[], running: Job[], waiting: Job[], more: boolean}} Machine */

/** @param {AbortSignal} signal @returns {Promise<Machine>} */
export async function fetchMachine(signal) {
  const [devices, running, queued, preparing] = await Promise.all([
    api.get("devices", {}, signal),
    ...["running", "queued", "preparing"].map((state) => api.get("jobs", { state, limit: FETCHED_JOBS }, signal)),
  ]);
  /** @param {List<Job>} page */
  const inTurn = ({ data }) => data.sort((a, b) => (a.queue_position || 0) - (b.queue_position || 0));
  return {
    devices: devices.data,
    running: running.data,
    waiting: [...inTurn(queued), ...inTurn(preparing)],
    more: queued.has_more || preparing.has_more,
  };
}

/** @param {Device} device @param {Job[]} running */
function deviceItem(device, running) {
  const holders = device.jobs.map((id) => {
    const job = running.find((candidate) => candidate.id === id);
    return job ? jobLink(job) : h("a", { href: link(["jobs", id]) }, id);
  });
  const unheld = device.available ? ["", "Free"] : ["paused", "Unavailable"];
  const [tone, status] = holders.length ? ["running", "In use"] : unheld;
  const facts = [device.name, bytes(device.memory_bytes)];
  return h("li", null,
    h("div", { class: "spread" },
      h("div", { class: "titled" }, h("b", null, device.id), holders), h("span", { class: `badge ${tone}` }, status)),
    h("small", null, facts.filter(Boolean).join(" · ")),
    (device.models || []).map((model) => h("small", null, "Loaded to answer: ",
      h("a", { href: link(["jobs", model.split("@")[0], "try"]) }, model))),
    !holders.length && device.reason && h("small", null, device.reason),
    device.gpu_problem && notice("warn", "The NVIDIA GPU cannot be used", h("p", null, device.gpu_problem)));
}

/** @param {Job} job */
function queueItem(job) {
  return h("li", { "data-key": job.id },
    h("div", { class: "spread" }, jobLink(job), job.queue_position && h("small", null, `no. ${job.queue_position}`)),
    h("small", null, job.queue_reason || activity(job)));
}

/** @param {Machine} machine */
export function renderMachine({ devices, running, waiting, more }) {
  const items = waiting.slice(0, SHOWN_JOBS).map(queueItem);
  const hidden = waiting.length - SHOWN_JOBS;
  return [
    card("Devices", h("ul", { class: "items" }, devices.map((device) => deviceItem(device, running)))),
    card("Queue",
      items.length ? h("ul", { class: "items" }, items) : muted("Nothing is waiting."),
      hidden > 0 && muted(more ? `The first of the newest ${FETCHED_JOBS}. More are waiting.` : `And ${hidden} more.`)),
  ];
}
