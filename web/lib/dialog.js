import { ApiError } from "./api.js";
import { h } from "./dom.js";

/**
 * A modal question. It stays open, with the cause, if `act` is refused. Without `confirm` it only informs.
 * @param {{title: string, body: Child, confirm?: string, dismiss?: string, danger?: boolean,
 *          act?: (form: FormData) => Promise<unknown>}} question
 * @returns {Promise<boolean>} whether it was confirmed and carried out
 */
export function ask({ title, body, confirm, dismiss = "Close", danger = false, act }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = h("button", { class: danger ? "danger" : "primary" }, confirm);
  const close = h("button", { type: "button", onclick: () => dialog.close() }, dismiss);
  const form = h("form", null, h("h2", null, title), body, problem, h("footer", null, close, confirm && submit));
  const dialog = h("dialog", { "aria-label": title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      if (act) await act(new FormData(form));
      dialog.close("confirmed");
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      problem.textContent = error.message;
    } finally {
      submit.disabled = false;
    }
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirmed");
    };
  });
}
