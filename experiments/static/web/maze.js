// The picture of a grid world. One unit is one cell.

import { getSeriesColor, svg } from "./dom.js";

const MAX_LABELLED_CELLS = 700;

export const getCellCenter = (cell) => [cell.column + 0.5, cell.row + 0.5];

/** Returns one SVG path for all `cells`, so that a large maze needs few elements. */
export function buildCellsPath(cells, inset = 0.02) {
  const side = 1 - 2 * inset;
  return cells
    .map(({ row, column }) => `M${column + inset} ${row + inset}h${side}v${side}h${-side}z`)
    .join("");
}

/** Returns [observation, cells] for each observation of several cells, largest group first. */
export function groupAliasedCells(picture) {
  const groups = Map.groupBy(
    picture.cells.filter((cell) => !cell.goal),
    (cell) => cell.observation,
  );
  return [...groups]
    .filter(([, cells]) => cells.length > 1)
    .sort((a, b) => b[1].length - a[1].length);
}

export function drawMaze(picture, { isColored = true, isLabelled = true } = {}) {
  const { rows, columns, cells } = picture;
  const isSmall = cells.length <= MAX_LABELLED_CELLS;
  const createText = (cell, className, text) =>
    svg("text", { x: getCellCenter(cell)[0], y: getCellCenter(cell)[1], class: className }, text);
  const drawing = svg(
    "svg",
    {
      viewBox: `-.1 -.1 ${columns + 0.2} ${rows + 0.2}`,
      role: "img",
      "aria-label": `A maze of ${rows} rows and ${columns} columns`,
    },
    svg("rect", {
      class: "walls",
      x: -0.1,
      y: -0.1,
      width: columns + 0.2,
      height: rows + 0.2,
      rx: 0.2,
    }),
    svg("path", { class: "floor", d: buildCellsPath(cells) }),
  );
  for (const [index, [observation, aliasedCells]] of (isColored
    ? groupAliasedCells(picture)
    : []
  ).entries()) {
    const style = `fill: ${getSeriesColor(index)}; fill-opacity: .5`;
    drawing.append(
      svg(
        "path",
        { d: buildCellsPath(aliasedCells), style },
        svg("title", {}, `${aliasedCells.length} cells show ${observation}`),
      ),
    );
  }
  const hasFewStarts =
    cells.filter((cell) => cell.start).length <= Math.max(1, Math.min(50, cells.length / 4));
  for (const cell of cells) {
    const mark = cell.goal ? "G" : cell.start && hasFewStarts && "S";
    if (mark) drawing.append(createText(cell, "mark", mark));
    else if (isLabelled && isSmall && String(cell.observation).length <= 3)
      drawing.append(createText(cell, "observation", String(cell.observation)));
  }
  return drawing;
}
