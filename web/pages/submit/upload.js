import { ApiError, upload } from "../../lib/api.js";
import { h, patch } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { mayWrite } from "../../lib/session.js";

/**
 * Lets a dataset's field take a file, by a button or by dropping it. The upload's id becomes the field's value.
 * @param {import("./fields.js").Field} field @param {(change: number) => void} countUploads @param {AbortSignal} signal
 */
export function acceptUploads(field, countUploads, signal) {
  const picker = h("input", { type: "file", hidden: true });
  const button = h("button", { type: "button", onclick: () => picker.click() }, "Upload…");
  field.row.append(button, picker);

  /** @param {File | undefined} file */
  async function send(file) {
    if (!file || !(await mayWrite())) return;
    const bar = h("progress", { "aria-label": `Uploading ${file.name}` });
    field.hint.replaceChildren(bar);
    field.complain("");
    button.disabled = true;
    countUploads(1);
    try {
      const stored = await upload(file, (share) => (bar.value = share), signal);
      field.enter(stored.id);
      patch(field.hint, `Uploaded ${stored.filename} (${bytes(stored.bytes)}).`);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      patch(field.hint);
      field.complain(error.message);
    } finally {
      button.disabled = false;
      picker.value = "";
      countUploads(-1);
    }
  }

  picker.onchange = () => picker.files && send(picker.files[0]);
  field.element.ondragover = (event) => event.preventDefault();
  field.element.ondrop = (event) => {
    if (!event.dataTransfer || !event.dataTransfer.files.length) return;
    event.preventDefault();
    send(event.dataTransfer.files[0]);
  };
}
