import { h, patch } from "../../lib/dom.js";
import { withoutUnset } from "../../lib/spec.js";
import { saveText } from "../../lib/widgets.js";

/** @type {import("../job.js").TabMaker} */
export function specTab(root) {
  return {
    render(job) {
      const text = `${JSON.stringify(withoutUnset(job.spec), null, 2)}\n`;
      patch(root, h("div", { class: "stack" },
        h("div", { class: "toolbar" },
          h("button", { onclick: () => saveText(`${job.id}.json`, text) }, "Download"),
          h("span", { class: "muted" }, "With its defaults filled in. It can be submitted again as it is.")),
        h("pre", { class: "card" }, text)));
    },
  };
}
