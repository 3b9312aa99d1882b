// The experiments selected for a comparison. The selection persists across searches and polls.

import { observeElements } from "./dom.js";

const bar = document.getElementById("selection-bar");
const storageKey = `selection ${location.pathname}`;
const selectedIds = new Set(JSON.parse(sessionStorage.getItem(storageKey)));

function renderSelection() {
  sessionStorage.setItem(storageKey, JSON.stringify([...selectedIds]));
  for (const checkbox of document.querySelectorAll("[data-selection-id]"))
    checkbox.checked = selectedIds.has(checkbox.dataset.selectionId);
  bar.hidden = !selectedIds.size;
  bar.elements.ids.value = [...selectedIds].join(",");
  bar.querySelector("output").value =
    selectedIds.size === 1 ? "1 selected: select another" : `${selectedIds.size} selected`;
  bar.querySelector(".primary").disabled = selectedIds.size < 2;
}

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.selectionId) return;
  selectedIds[target.checked ? "add" : "delete"](target.dataset.selectionId);
  renderSelection();
});
// A comparison consumes the selection.
bar.addEventListener("submit", () => {
  selectedIds.clear();
  sessionStorage.removeItem(storageKey);
});
bar.addEventListener("reset", (event) => {
  event.preventDefault();
  selectedIds.clear();
  renderSelection();
});
observeElements(
  "[data-selection-id]",
  (checkbox) => (checkbox.checked = selectedIds.has(checkbox.dataset.selectionId)),
);
addEventListener("pageshow", renderSelection);
renderSelection();
