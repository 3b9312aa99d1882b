// The maze editor: a grid that is synchronized with the layout's textarea in both directions.

import { html } from "./dom.js";

const SYMBOL_NAMES = { "#": "wall", ".": "floor", S: "start", G: "goal" };
// The symbols of classifier-system mazes, mapped to their standard equivalents.
const BASE_SYMBOLS = { O: "#", Q: "#", T: "#", F: "G", "*": "." };
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const MAX_SIDE = 60;

export function initMazeEditor(root) {
  const textarea = document.getElementById(root.dataset.editor);
  const grid = root.querySelector(".cells");
  const [rowCount, columnCount] = root.querySelectorAll("[data-size]");
  let rows = [];
  let uncroppedRows; // The rows before a size was typed: the "1" of "12" must not crop them.
  let brush = "#";
  let strokeSymbol = null; // The symbol that the pressed pointer paints.

  const getCell = (row, column) => grid.children[row]?.children[column];
  /** A layout with obstacles may not also have #. */
  const getWallSymbol = () => textarea.value.toUpperCase().match(/[OQT]/)?.[0] ?? "#";
  const getPosition = (cell) => [+cell.dataset.row, +cell.dataset.column];

  function labelCell(cell) {
    const [row, column] = getPosition(cell);
    const rawSymbol = rows[row][column];
    const symbol = (cell.dataset.symbol = BASE_SYMBOLS[rawSymbol] ?? rawSymbol);
    cell.textContent = "#.*".includes(rawSymbol) ? "" : rawSymbol;
    cell.ariaLabel = `Row ${row + 1}, column ${column + 1}: ${SYMBOL_NAMES[symbol] ?? "unknown"}`;
    return cell;
  }

  function renderGrid() {
    const lines = textarea.value
      .normalize("NFKC")
      .trim()
      .toUpperCase()
      .split("\n")
      .map((line) => line.trim());
    const width = lines.reduce((maxLength, line) => Math.max(maxLength, line.length), 1);
    const isEditable = lines.length <= MAX_SIDE && width <= MAX_SIDE;
    const wall = getWallSymbol();
    rows = isEditable
      ? lines.map((line) => [...line.replaceAll(" ", ".").padEnd(width, wall)])
      : [];
    [rowCount.value, columnCount.value] = [lines.length, width];
    rowCount.disabled = columnCount.disabled = !isEditable;
    grid.style.setProperty(
      "--side",
      `${Math.max(13, Math.min(30, Math.floor(root.clientWidth / width) - 2))}px`,
    );
    const createCell = (row, column) =>
      labelCell(
        html("div", {
          role: "gridcell",
          tabindex: row + column ? -1 : 0,
          "data-row": row,
          "data-column": column,
        }),
      );
    grid.replaceChildren(
      ...rows.map((symbols, row) =>
        html(
          "div",
          { role: "row" },
          symbols.map((_, column) => createCell(row, column)),
        ),
      ),
    );
  }

  function writeLayout() {
    textarea.value = rows.map((symbols) => symbols.join("")).join("\n");
    root.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function paintCell(cell, symbol) {
    const [row, column] = getPosition(cell);
    if (cell.dataset.symbol === symbol) return;
    rows[row][column] = symbol === "#" ? getWallSymbol() : symbol;
    uncroppedRows = undefined;
    labelCell(cell);
    writeLayout();
  }

  /** Painting a cell with its current symbol clears it. */
  const getPaintSymbol = (cell) => (cell.dataset.symbol === brush ? "." : brush);

  function focusCell(cell) {
    grid.querySelector("[tabindex='0']").tabIndex = -1;
    cell.tabIndex = 0;
    cell.focus();
  }

  function resizeGrid() {
    if (
      !rowCount.value ||
      !columnCount.value ||
      !rowCount.validity.valid ||
      !columnCount.validity.valid
    )
      return;
    const buildArray = (length, createItem) =>
      Array.from({ length }, (_, index) => createItem(index));
    const wall = getWallSymbol();
    rows = buildArray(+rowCount.value, (row) =>
      buildArray(+columnCount.value, (column) => (uncroppedRows ?? rows)[row]?.[column] ?? wall),
    );
    writeLayout();
    renderGrid();
  }

  grid.addEventListener("pointerdown", (event) => {
    if (event.button || !event.target.dataset.symbol) return;
    event.target.releasePointerCapture(event.pointerId); // So that touch drags paint too.
    focusCell(event.target);
    paintCell(event.target, (strokeSymbol = getPaintSymbol(event.target)));
  });
  grid.addEventListener("pointerover", ({ target, buttons }) => {
    if (!buttons) strokeSymbol = null;
    if (strokeSymbol && target.dataset.symbol) paintCell(target, strokeSymbol);
  });
  grid.addEventListener("keydown", (event) => {
    const { target: cell, key } = event;
    if (event.ctrlKey || event.metaKey || !cell.dataset.symbol) return;
    const [row, column] = getPosition(cell);
    if (key in MOVES) focusCell(getCell(row + MOVES[key][0], column + MOVES[key][1]) ?? cell);
    else if (key.toUpperCase() in SYMBOL_NAMES) paintCell(cell, key.toUpperCase());
    else if (key === " " || key === "Enter") paintCell(cell, getPaintSymbol(cell));
    else return;
    event.preventDefault();
  });
  const brushes = root.querySelectorAll("[data-brush]");
  for (const button of brushes) {
    button.addEventListener("click", () => {
      brush = button.dataset.brush;
      for (const other of brushes) other.ariaPressed = other === button;
    });
  }
  // Not on "change", which fires as Tab leaves the input and would replace the cell being focused.
  for (const sizeInput of [rowCount, columnCount]) {
    sizeInput.addEventListener("focus", () => (uncroppedRows = rows));
    sizeInput.addEventListener("input", resizeGrid);
  }
  textarea.addEventListener("input", () => {
    uncroppedRows = undefined;
    renderGrid();
  });
  renderGrid();
}
