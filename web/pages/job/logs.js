import { api, apiUrl, jobPath } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { refresh } from "../../lib/poll.js";
import { remember } from "../../lib/route.js";
import { segments } from "../../lib/widgets.js";

const TAIL_LINES = 2000;
const MOST_CHARACTERS = 500000;
const TERMINAL_CODE = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");

/**
 * As a terminal leaves it: without colour codes, and with only the last state of a progress bar.
 * @param {string} text
 */
export function settle(text) {
  return text.replace(TERMINAL_CODE, "").split("\n")
    .map((line) => line.slice(line.replace(/\r$/, "").lastIndexOf("\r") + 1)).join("\n");
}

/** The end of one process's log. */
class Tail {
  /** @param {string} rank */
  constructor(rank) {
    this.rank = rank;
    this.text = "";
    this.offset = 0;
    this.fetched = false;
    this.decoder = new TextDecoder();
  }

  /** @param {string} id @param {AbortSignal} signal */
  async fetch(id, signal) {
    const query = { rank: this.rank, offset: this.offset, tail: TAIL_LINES };
    const { headers, bytes } = await api.bytes(jobPath(id, "logs"), query, signal);
    const next = Number(headers.get("X-Next-Offset"));
    const continues = next - bytes.byteLength === this.offset;
    const added = this.decoder.decode(bytes, { stream: true });
    if (added || !continues) this.text = settle((continues ? this.text : "…\n") + added).slice(-MOST_CHARACTERS);
    this.offset = next;
    this.fetched = true;
  }
}

/** @param {Job} job @returns {string[][]} */
function processes(job) {
  const workers = Math.max(job.ranks.length, job.execution ? job.execution.workers : 0, Number(job.spec.workers) || 1);
  const ranks = Array.from({ length: workers }, (_, rank) => [String(rank), `Rank ${rank}`]);
  return job.kind === "command" ? ranks : [["prepare", "Preparation"], ...ranks];
}

/** @type {import("../job.js").TabMaker} */
export function logsTab(root, history, { query }, signal) {
  const asked = query.get("rank") || "";
  /** @type {Tail | null} */
  let tail = /^(prepare|\d{1,6})$/.test(asked) ? new Tail(asked) : null;
  const toolbar = h("div", { class: "toolbar" });
  const output = h("pre", { class: "card log", tabindex: 0, "aria-label": "Log" });
  root.append(h("div", { class: "stack" }, toolbar, output));

  /** @param {string} rank */
  function choose(rank) {
    tail = new Tail(rank);
    remember({ rank });
    refresh();
  }

  return {
    async fetch() {
      if (tail) await tail.fetch(history.id, signal);
    },
    render(job) {
      tail = tail || new Tail(job.started_at || job.kind === "command" ? "0" : "prepare");
      const { rank, text, fetched } = tail;
      const href = apiUrl(jobPath(job.id, "logs"), { rank });
      const download = { class: "button", href, download: `${job.id}-${rank}.log` };
      patch(toolbar, segments("Process", processes(job), rank, choose), h("a", download, "Download"));
      const following = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
      patch(output, text || (fetched && h("span", { class: "muted" }, "This process has printed nothing.")));
      if (following) output.scrollTop = output.scrollHeight;
    },
  };
}
