// One model's answer, as it is written.
import { ApiError, readLines } from "./api.js";

/** @typedef {{role: string, content: string}} Message */

export class Completion {
  constructor() {
    this.text = "";
    /** Empty while it is under way. Then the server's `finish_reason`, or "stopped" or "failed". */
    this.ending = "";
    /** @type {ApiError | null} */
    this.error = null;
    /** @type {string[]} */
    this.warnings = [];
  }

  /** @param {string} line of server-sent events */
  take(line) {
    if (!line.startsWith("data: {")) return;
    const { choices: [choice] = [], warnings = [], error } = JSON.parse(line.slice("data: ".length));
    if (error) throw new ApiError(200, error);
    this.warnings.push(...warnings);
    if (!choice) return;
    this.text += (choice.delta ? choice.delta.content : choice.text) || "";
    this.ending = choice.finish_reason || this.ending;
  }

  /**
   * A failure is kept, not thrown. Aborting closes the request, which is what stops the model.
   * @param {Json} request with `messages` or a `prompt` @param {AbortSignal} signal @param {() => void} onChange
   */
  async run(request, signal, onChange) {
    const path = request.messages ? "chat/completions" : "completions";
    try {
      await readLines(path, { body: { ...request, stream: true }, signal }, (line) => {
        this.take(line);
        onChange();
      });
      if (!this.ending) throw new ApiError(0, { code: "unreachable", message: "The answer broke off." });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (signal.aborted) this.ending = this.ending || "stopped";
      else Object.assign(this, { ending: "failed", error });
    }
    onChange();
  }
}
