// Has a form validated as it is typed, and shows the response's feedback beside each field.

import { html, observeElements } from "./dom.js";
import { initMazeEditor } from "./editor.js";
import "./pictures.js";

const OVERRIDDEN_NOTE = "Not used: “What varies” sets this in every experiment.";
const requestValidation = () => htmx.trigger("#validator", "validate");

function showFeedback(preview) {
  const feedback = JSON.parse(preview.dataset.feedback);
  for (const errorElement of document.querySelectorAll("#form [data-error-of]")) {
    const input = document.getElementById(errorElement.dataset.errorOf);
    const { error = "", placeholder, isOverridden = false } = feedback[input.id] ?? {};
    errorElement.textContent = error;
    input.ariaInvalid = Boolean(error);
    if (error) input.closest("details")?.setAttribute("open", "");
    const field = input.closest(".field");
    field.classList.toggle("overridden", isOverridden);
    field.querySelector(".overridden-note")?.remove();
    if (isOverridden) errorElement.after(html("p", { class: "overridden-note" }, OVERRIDDEN_NOTE));
    if (field.matches(".number") && placeholder !== undefined) input.placeholder = placeholder;
  }
}

function dismissRejectedFile() {
  const rejection = document.getElementById("rejected-file");
  if (!rejection) return;
  const input = document.getElementById("file");
  rejection.remove();
  document.getElementById("file-error").textContent = "";
  input.ariaInvalid = false;
  input.form.dispatchEvent(new Event("input", { bubbles: true }));
}

/** The server names a new environment after its file, in a field outside the swapped section. */
function copyDerivedName(responseText) {
  const input = document.getElementById("name");
  if (!input || input.value) return;
  const response = new DOMParser().parseFromString(responseText, "text/html");
  input.value = response.getElementById("name")?.value ?? "";
}

const serializeSection = (section) =>
  JSON.stringify([...section.elements].map((control) => control.value));
const sentSections = new WeakMap();

document.addEventListener("htmx:beforeSend", ({ detail: { target, xhr } }) => {
  if (target.matches("fieldset")) sentSections.set(xhr, serializeSection(target));
});
// A section that was edited while its request was in flight is requested again, not overwritten.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const { target, xhr, requestConfig } = detail;
  if (!sentSections.has(xhr)) return;
  if (sentSections.get(xhr) !== serializeSection(target)) {
    detail.shouldSwap = false;
    setTimeout(() => htmx.trigger(requestConfig.elt, "change"));
  } else if (requestConfig.elt.id === "file") copyDerivedName(xhr.responseText);
});
document.addEventListener("htmx:afterSettle", ({ target }) => {
  if (target.matches("fieldset")) requestValidation();
});
document.addEventListener("input", requestValidation);
document.addEventListener("click", ({ target }) => {
  if (target.matches("#rejected-file button")) dismissRejectedFile();
});
observeElements("[data-editor]", initMazeEditor);
observeElements("#preview", showFeedback);
