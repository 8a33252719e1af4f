// Signing in gives the browser a cookie that only reads, and this tab the token. So a new tab can look at once, and
// asks for the token when it is first told to change something.
import { api, ApiError, keepToken } from "./api.js";
import { ask } from "./dialog.js";
import { find, h, patch } from "./dom.js";
import { field } from "./widgets.js";

/** @type {Session} */
let session = { token_required: false, access: "none" };

export function mayRead() {
  return session.access !== "none";
}

/** @param {Session} next */
export function setSession(next) {
  const couldRead = mayRead();
  session = next;
  if (!mayRead()) keepToken(null);
  const signedIn = session.token_required && mayRead();
  patch(find(document, "#session"), signedIn && [
    session.access === "read" && h("button", { class: "quiet", onclick: mayWrite }, "Read-only"),
    h("button", { class: "quiet", onclick: signOut }, "Sign out"),
  ]);
  if (mayRead() !== couldRead) window.dispatchEvent(new Event("accesschange"));
}

/** @param {FormData} form */
async function signIn(form) {
  const token = String(form.get("token")).trim();
  const wrong = new ApiError(401, { code: "invalid_token", message: "That is not one of this server's tokens." });
  if (!/^[ -~]+$/.test(token)) throw wrong;
  const opened = await api.post("session", undefined, { Authorization: `Bearer ${token}` }).catch((error) => {
    throw error.status === 401 ? wrong : error;
  });
  keepToken(token);
  setSession(opened);
}

async function signOut() {
  await api.delete("session");
  setSession({ token_required: true, access: "none" });
}

function tokenField() {
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" });
  return field("Token", input);
}

/** Asks for the full token, if this tab needs one. */
export async function mayWrite() {
  return session.access === "write" || ask({
    title: "Sign in to make changes",
    body: [h("p", null, "This tab can only read. Changes need the server's full token."), tokenField()],
    confirm: "Sign in",
    act: async (form) => {
      await signIn(form);
      if (session.access !== "write") throw new ApiError(403, { code: "forbidden", message: "That token only reads." });
    },
  });
}

/** @type {Page} */
export function signInPage(root) {
  const problem = h("p", { class: "problem", role: "alert" });
  const form = h("form", { class: "card sign-in" },
    h("h1", null, "Sign in"),
    h("p", { class: "muted" }, "Enter the token that the server was started with, or its read-only token."),
    tokenField(), problem, h("button", { class: "primary" }, "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    signIn(new FormData(form)).catch((error) => (problem.textContent = error.message));
  };
  root.append(form);
  find(form, "input").focus();
}
