// The same questions, put to the model as the job began and as it became.
import { Completion } from "../../lib/completion.js";
import { h, patch } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { canBeTried } from "../../lib/job.js";
import { remember } from "../../lib/route.js";
import { mayWrite } from "../../lib/session.js";
import { card, field, muted, notice, segments } from "../../lib/widgets.js";
import { showBlankLines } from "./samples.js";

/**
 * `answers` are the base's and the tuned model's, and `tuned` names the latter. A turn that is not `chat` was only
 * continued, and is no part of the conversation.
 * @typedef {{asked: string, chat: boolean, tuned: string, answers: Completion[]}} Turn
 */

const BASE = "Before training";
const MODES = [["chat", "Chat"], ["text", "Continue text"]];
const ENDINGS = new Map([["length", "Cut off at the most tokens."], ["stopped", "Stopped."]]);

/**
 * By job, so that they outlive a visit to another tab.
 * @type {Map<string, Turn[]>}
 */
const conversations = new Map();

/**
 * Each model hears its own earlier answers, and not of a turn that it left unanswered.
 * @param {Turn[]} turns the last of which is new @param {number} side @param {string} system
 * @returns {import("../../lib/completion.js").Message[]}
 */
function messagesOf(turns, side, system) {
  const earlier = turns.filter(({ chat, answers }) => chat && answers[side].text).flatMap(({ asked, answers }) =>
    [{ role: "user", content: asked }, { role: "assistant", content: answers[side].text }]);
  const opening = system.trim() ? [{ role: "system", content: system }] : [];
  return [...opening, ...earlier, { role: "user", content: turns[turns.length - 1].asked }];
}

/** @param {Turn} turn @param {number} side */
function answerFigure({ asked, chat, tuned, answers }, side) {
  const { text, ending, error, warnings } = answers[side];
  const note = ENDINGS.get(ending) || (!text && (ending ? "It wrote nothing." : "Waiting for the model…"));
  return h("figure", { class: "answer", "aria-busy": String(!ending) },
    h("figcaption", null, side ? tuned : BASE),
    text && h("pre", { class: "sample" }, !chat && h("span", { class: "muted" }, asked), showBlankLines(text)),
    error ? h("p", { class: "problem" }, error.message) : h("small", null, note),
    warnings.map((warning) => h("small", null, warning)));
}

/** @param {Turn} turn */
function turnSection(turn) {
  return h("section", { class: "answers turn" },
    h("pre", { class: "prompt" }, turn.asked), turn.answers.map((_, side) => answerFigure(turn, side)));
}

/** @param {Job} job @param {Checkpoint[]} checkpoints @returns {string[][]} each a step or "", and its name */
function tunedChoices({ artifacts_path: result, artifacts_step: step }, checkpoints) {
  const saved = checkpoints.map((each) => [String(each.step), `Step ${count(each.step)}`]).reverse();
  return result ? [["", step === null ? "The result" : `The result, of step ${count(step)}`], ...saved] : saved;
}

class Trial {
  /** @param {string} id @param {URLSearchParams} query @param {AbortSignal} signal */
  constructor(id, query, signal) {
    this.id = id;
    this.turns = conversations.get(id) || [];
    conversations.set(id, this.turns);
    this.mode = query.get("mode") === "text" ? "text" : "chat";
    this.lacksTemplate = false;
    /** The checkpoint that the user chose, which may be gone by now. */
    this.wanted = query.get("checkpoint") || "";
    /** @type {string[][]} */
    this.choices = [];
    /** @type {AbortController | null} */
    this.asking = null;
    this.frame = 0;
    signal.addEventListener("abort", () => this.stop());

    /** @param {Event & {target: HTMLInputElement}} event */
    const onchange = ({ target }) => remember({ [target.name]: target.value });
    /** @param {string} name @param {string} usual @param {Json} limits */
    const number = (name, usual, limits) =>
      h("input", { name, type: "number", required: true, value: query.get(name) || usual, onchange, ...limits });
    this.temperature = number("temperature", "0", { min: 0, max: 2, step: "any" });
    this.length = number("max_tokens", "128", { min: 1 });
    this.system = h("textarea", { name: "system", rows: 3, placeholder: "optional", onchange }, query.get("system"));
    this.systemField = field("System prompt", this.system);
    this.checkpoint = h("select", { name: "checkpoint" });
    this.checkpoint.onchange = () => remember({ checkpoint: (this.wanted = this.checkpoint.value) });
    this.message = h("textarea", { name: "message", rows: 2, required: true, "aria-label": "Message" });
    this.modes = h("div");
    this.log = h("div", { class: "stack", role: "log", "aria-label": "Answers" });
    this.buttons = h("div", { class: "toolbar" });
    this.element = h("form", { class: "columns trial", autocomplete: "off" },
      h("div", { class: "card" }, this.log, h("div", { class: "composer" }, this.message, this.buttons)),
      h("aside", null, card("Settings", this.modes, field("Beside the base", this.checkpoint),
        h("div", { class: "fields" }, field("Temperature", this.temperature), field("Most tokens", this.length)),
        this.systemField)));
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    this.element.onkeydown = (event) => this.press(event);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") this.stop();
    if (event.key !== "Enter" || event.shiftKey || event.target !== this.message) return;
    event.preventDefault();
    if (this.element.reportValidity()) this.send();
  }

  /** @param {string[][]} choices */
  offer(choices) {
    if (String(choices) === String(this.choices) && choices.length) return;
    this.choices = choices;
    patch(this.checkpoint, choices.map(([value, name]) => h("option", { value }, name)));
    this.checkpoint.selectedIndex = Math.max(0, choices.findIndex(([value]) => value === this.wanted));
    this.render();
  }

  /** @param {string} mode */
  chooseMode(mode) {
    this.mode = mode;
    remember({ mode: mode === "chat" ? null : mode });
    this.render();
  }

  async send() {
    if (!(await mayWrite()) || this.asking || !this.choices.length) return;
    const asked = this.message.value;
    this.message.value = "";
    this.message.focus();
    let answers = await this.ask(asked);
    if (answers.some(({ error }) => error && error.code === "no_chat_template")) {
      this.turns.pop();
      this.lacksTemplate = true;
      this.chooseMode("text");
      answers = await this.ask(asked);
    }
    if (answers.every(({ error }) => error) && !this.message.value) this.message.value = asked;
  }

  /** @param {string} asked */
  async ask(asked) {
    const [step, tuned] = this.choices[this.checkpoint.selectedIndex];
    const chat = this.mode === "chat";
    const models = [`${this.id}@0`, step ? `${this.id}@${step}` : this.id];
    const answers = models.map(() => new Completion());
    const { signal } = (this.asking = new AbortController());
    this.turns.push({ asked, chat, tuned, answers });
    this.render();
    this.buttons.scrollIntoView({ block: "nearest" });
    await Promise.all(models.map((model, side) => answers[side].run({
      model,
      ...(chat ? { messages: messagesOf(this.turns, side, this.system.value) } : { prompt: asked }),
      temperature: this.temperature.valueAsNumber,
      max_tokens: this.length.valueAsNumber,
    }, signal, () => this.renderSoon())));
    this.asking = null;
    this.render();
    return answers;
  }

  stop() {
    if (this.asking) this.asking.abort();
  }

  clear() {
    this.turns.length = 0;
    this.render();
    this.message.focus();
  }

  /** A fast model writes many tokens in a frame. */
  renderSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.renderTurns());
  }

  /** The page follows the answers down, unless the user has scrolled away. */
  renderTurns() {
    const { top } = this.buttons.getBoundingClientRect();
    const invitation = !this.choices.length ? "There is nothing to try until the job saves a checkpoint or succeeds."
      : "The model answers as it was before training, and beside that as it is after.";
    patch(this.log,
      this.lacksTemplate && notice("info", "This model has no chat template, so it continues your text instead."),
      this.turns.length ? this.turns.map(turnSection) : muted(invitation));
    if (this.asking && top > 0 && top < window.innerHeight) this.buttons.scrollIntoView({ block: "nearest" });
  }

  render() {
    const chat = this.mode === "chat";
    const stop = () => {
      this.stop();
      this.message.focus();
    };
    this.renderTurns();
    this.systemField.hidden = !chat;
    this.message.placeholder = chat ? "Ask something" : "The start of a text";
    patch(this.modes, segments("Kind of prompt", MODES, this.mode, (mode) => this.chooseMode(mode)));
    patch(this.buttons,
      this.asking ? h("button", { type: "button", "data-key": "stop", onclick: stop }, "Stop")
      : h("button", { class: "primary", disabled: !this.choices.length }, "Send"),
      !this.asking && this.turns.length > 0 &&
        h("button", { type: "button", class: "quiet", onclick: () => this.clear() }, "Start over"),
      h("small", { class: "hint" }, this.asking ? "Escape stops." : "Enter sends. Shift and Enter make a new line."));
  }
}

/** @type {import("../job.js").TabMaker} */
export function tryTab(root, history, { query }, signal) {
  const trial = new Trial(history.id, query, signal);
  return {
    fetch: () => history.listCheckpoints(signal),
    render(job) {
      if (!canBeTried(job)) patch(root, card("Try it", muted("This job makes no model that writes text.")));
      else if (history.checkpoints) {
        trial.offer(tunedChoices(job, history.checkpoints));
        patch(root, trial.element);
      }
    },
  };
}
