import { api } from "./lib/api.js";
import { find, h } from "./lib/dom.js";
import { listenForKeys } from "./lib/keys.js";
import { poll } from "./lib/poll.js";
import { currentRoute } from "./lib/route.js";
import { mayRead, setSession, signInPage } from "./lib/session.js";
import { startTheme } from "./lib/theme.js";
import { notFound } from "./lib/widgets.js";
import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { submitPage } from "./pages/submit.js";

/** @type {Map<string, Page>} */
const PAGES = new Map([["", jobsPage], ["jobs", jobPage], ["compare", comparePage], ["new", submitPage]]);

const main = find(document, "main");
let leaving = new AbortController();
let shownSubject = "";

/** @type {Page} */
function missingPage(root) {
  root.append(notFound("There is no such page."));
}

function showPage() {
  const route = currentRoute();
  const subject = route.path.slice(0, 2).join("/");
  const focused = document.activeElement ? document.activeElement.id : "";
  const root = h("div", { class: "page" });
  leaving.abort();
  leaving = new AbortController();
  document.title = "Lockstep";
  main.replaceChildren(root);
  (mayRead() ? PAGES.get(route.path[0] || "") || missingPage : signInPage)(root, route, leaving.signal);

  // Another tab of the same job keeps the focus and the scroll position.
  if (subject !== shownSubject) window.scrollTo(0, 0);
  const successor = subject === shownSubject && focused && document.getElementById(focused);
  if (!root.contains(document.activeElement)) (successor || main).focus({ preventScroll: true });
  shownSubject = subject;
}

function start() {
  const connected = new AbortController();
  poll(connected.signal, async () => {
    setSession(await api.get("session"));
    connected.abort();
    window.addEventListener("hashchange", showPage);
    window.addEventListener("accesschange", showPage);
    showPage();
  });
}

startTheme();
listenForKeys();
start();
