import { find } from "./dom.js";

const KEY = "lockstep.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function systemTheme() {
  return prefersDark.matches ? "dark" : "light";
}

function otherTheme() {
  return document.documentElement.dataset.theme === "dark" ? "light" : "dark";
}

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) || systemTheme();
  find(document, "#theme").textContent = otherTheme() === "dark" ? "Dark" : "Light";
  window.dispatchEvent(new Event("themechange"));
}

// Choosing the system's theme goes back to following the system.
function toggle() {
  if (otherTheme() === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, otherTheme());
  apply();
}

export function startTheme() {
  prefersDark.addEventListener("change", apply);
  find(document, "#theme").onclick = toggle;
  apply();
}

/** @param {string} name of a variable in the style sheet */
export function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
