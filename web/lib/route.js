// All that a page shows is in the URL's fragment, as #/PATH?QUERY, so any view can be linked to.
import { queryString } from "./api.js";

/** @returns {Route} */
export function currentRoute() {
  const [, path, query] = /** @type {string[]} */ (/^#?([^?]*)\??(.*)$/.exec(location.hash));
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

/** @param {string[]} path @param {Json} [query] */
export function link(path, query = {}) {
  return `#/${path.join("/")}${queryString(query)}`;
}

/**
 * The current page, with some of its query changed.
 * @param {Json} changes
 */
export function linkWith(changes) {
  const { path, query } = currentRoute();
  return link(path, { ...Object.fromEntries(query), ...changes });
}

/**
 * Records a change that the page has already shown.
 * @param {Json} changes
 */
export function remember(changes) {
  history.replaceState(null, "", linkWith(changes));
}
