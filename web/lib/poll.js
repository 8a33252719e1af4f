// Pages poll rather than stream. A browser allows a host six connections for all its tabs, a fast job's stream has
// far more steps than a chart has pixels, and after a break the next poll is all the recovery there is to do.
import { ApiError } from "./api.js";
import { find, h, patch } from "./dom.js";
import { setSession } from "./session.js";

const VISIBLE_MS = 750;
const HIDDEN_MS = 10000;

const alarm = new EventTarget();

/** Has every poll run again now, as after a change. */
export function refresh() {
  alarm.dispatchEvent(new Event("ring"));
}

document.addEventListener("visibilitychange", refresh);

/** @param {string} trouble empty when all is well */
function showConnection(trouble) {
  patch(find(document, "#connection"), trouble && h("p", null, `${trouble} Trying again…`));
}

/** @param {unknown} error */
function report(error) {
  if (!(error instanceof ApiError)) console.error(error);
  else if (error.status === 401) setSession({ token_required: true, access: "none" });
  else if (error.code !== "aborted") showConnection(error.message);
}

/**
 * Runs `task` over and over, never two at once, until the signal aborts.
 * @param {AbortSignal} signal @param {() => Promise<void>} task
 */
export async function poll(signal, task) {
  while (!signal.aborted) {
    let wake = () => {};
    /** @type {Promise<void>} */
    const woken = new Promise((resolve) => (wake = () => resolve()));
    alarm.addEventListener("ring", wake);
    await task().then(() => showConnection(""), report);
    const timer = setTimeout(wake, document.hidden ? HIDDEN_MS : VISIBLE_MS);
    await woken;
    clearTimeout(timer);
    alarm.removeEventListener("ring", wake);
  }
}

/**
 * Null in place of a 404.
 * @template T @param {Promise<T>} request @returns {Promise<T | null>}
 */
export function unlessMissing(request) {
  return request.catch((error) => {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  });
}
