// Behavior of every page: theme, menus, copy buttons, and polling of live regions.

import "./drafts.js";
import "./submit.js";

const POLL_MILLISECONDS = 1500;
const MAX_BACKOFF_MILLISECONDS = 10_000;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const dispatchThemeChange = () => document.dispatchEvent(new Event("themechange"));

prefersDark.addEventListener("change", dispatchThemeChange);
document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
  dispatchThemeChange();
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("[data-copy]");
  if (button) copyText(button, document.getElementById(button.dataset.copy));
});

document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  const search = document.querySelector("input[type=search]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  } else if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

async function copyText(button, source) {
  getSelection().selectAllChildren(source);
  // The clipboard's API exists only under HTTPS and on localhost.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
  else document.execCommand("copy");
  getSelection().removeAllRanges();
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// A swap would discard an open menu, a click in progress or a text selection.
const shouldDeferSwap = () =>
  document.hidden ||
  document.querySelector("main :is(.menu[open], :active, form[inert])") ||
  String(getSelection());

// Polling backs off in proportion to the response time.
let [requestTime, nextPollTime] = [0, 0];
setInterval(() => {
  const poll = document.querySelector("#poll[hx-get]:not(.htmx-request)");
  if (!poll || shouldDeferSwap() || performance.now() < nextPollTime) return;
  requestTime = performance.now();
  poll.addEventListener("htmx:beforeOnLoad", scheduleNextPoll, { once: true });
  htmx.trigger(poll, "poll");
}, POLL_MILLISECONDS);

function scheduleNextPoll() {
  nextPollTime =
    performance.now() + Math.min(MAX_BACKOFF_MILLISECONDS, 4 * (performance.now() - requestTime));
}

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target.id === "poll" && shouldDeferSwap()) detail.shouldSwap = false;
});

// htmx restores focus by id. This restores scroll positions, and skips unchanged regions.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const { target, fragment } = detail;
  if (target.isEqualNode(fragment.firstElementChild ?? fragment)) detail.shouldSwap = false;
  const positions = [...target.querySelectorAll(".scroll")].map((element) => [
    element.scrollLeft,
    element.scrollTop,
  ]);
  queueMicrotask(() =>
    document
      .querySelectorAll(`#${target.id} .scroll`)
      .forEach((element, index) => element.scrollTo(...(positions[index] ?? [0, 0]))),
  );
});
