// The rows of the study form, one for each varied parameter.

import { observeElements } from "./dom.js";

function suggestPaths() {
  const names = [...document.querySelectorAll("[data-varies] [data-error-of]")].map(
    (errorElement) => errorElement.dataset.errorOf,
  );
  const paths = names.map((name) => (name === "environment" ? "environment.name" : name));
  document.getElementById("paths").replaceChildren(...paths.map((path) => new Option(path)));
}

function addRow(rowList) {
  const row = rowList.lastElementChild.cloneNode(true);
  for (const element of row.children) {
    for (const attribute of ["id", "name", "aria-describedby", "data-error-of"]) {
      const value = element.getAttribute(attribute);
      if (value) element.setAttribute(attribute, value.replace(/\d+/, rowList.children.length));
    }
    if (element.matches("input")) element.value = "";
  }
  row.querySelector(".error").textContent = "";
  row.ariaLabel = `Varied parameter ${rowList.children.length + 1}`;
  rowList.append(row);
  row.firstElementChild.focus();
}

function showDrawsIfUsed(rowList) {
  const isRandom = ({ value }) => !["grid", "span"].includes(value);
  document.getElementById("draws").hidden = ![...rowList.querySelectorAll("select")].some(isRandom);
}

observeElements("[data-varies]", suggestPaths);
observeElements("#axes", (rowList) => {
  document.getElementById("add-axis").addEventListener("click", () => addRow(rowList));
  rowList.addEventListener("change", () => showDrawsIfUsed(rowList));
  showDrawsIfUsed(rowList);
});
