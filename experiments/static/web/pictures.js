// Draws each maze that the page embeds as JSON, and colors the observations in tables to match.

import { getSeriesColor, createSwatch, observeElements } from "./dom.js";
import { drawMaze, groupAliasedCells } from "./maze.js";

observeElements(".picture:has(> script)", (container) => {
  const picture = JSON.parse(container.textContent);
  container.replaceChildren(drawMaze(picture, { isLabelled: !container.closest(".gallery") }));
  const observations = groupAliasedCells(picture).map(([observation]) => String(observation));
  for (const slot of document.querySelectorAll("[data-swatch]")) {
    const index = observations.indexOf(slot.dataset.swatch);
    if (index >= 0)
      slot.replaceChildren(
        createSwatch(`color-mix(in srgb, ${getSeriesColor(index)} 50%, var(--floor))`),
      );
  }
});
