// A study's sensitivities, as small charts on one scale, and its heat map.

import { createChart, resolveColor, escapeLabel, truncateLabel } from "./charts.js";
import {
  fetchApi,
  readEmbeddedJson,
  formatNumber,
  isolateBidi,
  syncFormWithUrl,
  onProgress,
  getSeriesColor,
  formatLabel,
} from "./dom.js";

const MAX_PARAMETERS = 6;
const MIN_PANEL_PIXELS = 180;
const MAX_NAMED_TICKS = 30;
const MAX_LABELLED_CELLS = 64;
const EMPTY_MESSAGE = "This appears when an experiment has succeeded.";

const formatLevel = ({ value, range }) =>
  range ? `${formatNumber(range[0])} to ${formatNumber(range[1])}` : isolateBidi(String(value));

/** Plots `levels` at 0, 1, 2, …, so that Plotly parses no label as a number or a date. */
function buildLevelAxis(title, levels) {
  // A skipped number can be inferred from its neighbours, but a skipped name cannot.
  const isNumeric = levels.every(({ value }) => typeof value !== "string");
  const stride = Math.ceil(levels.length / (isNumeric ? 10 : MAX_NAMED_TICKS));
  const tickvals = levels.map((_, index) => index).filter((index) => index % stride === 0);
  const ticktext = tickvals.map((index) =>
    escapeLabel(truncateLabel(formatLevel(levels[index]), 18)),
  );
  return {
    title: { text: escapeLabel(title) },
    tickvals,
    ticktext,
    ticklabeloverflow: "allow", // Otherwise Plotly hides a long label before extending the margin.
    range: [-0.5, levels.length - 0.5],
    showgrid: false,
  };
}

function buildSensitivityPlot({ figure: name, sensitivity }) {
  const effects = sensitivity.slice(0, MAX_PARAMETERS);
  if (effects[0]?.levels.every(({ mean }) => mean === null) ?? true) return EMPTY_MESSAGE;
  // Side by side on a phone, the titles and labels of neighbouring axes would overlap.
  const element = document.getElementById("effects");
  const maxColumns = Math.max(1, Math.floor(element.clientWidth / MIN_PANEL_PIXELS));
  const columns = Math.min(maxColumns, effects.length > 4 ? 3 : 2, effects.length);
  const rows = Math.ceil(effects.length / columns);
  element.style.minHeight = `${rows * MIN_PANEL_PIXELS}px`;
  const layout = {
    showlegend: false,
    margin: { t: 10 },
    grid: { rows, columns, pattern: "independent", xgap: 0.12, ygap: 0.45 },
  };
  const traces = effects.map(({ parameter, importance, levels }, index) => {
    const suffix = index ? index + 1 : "";
    const share = importance === null ? "" : ` (${Math.round(100 * importance)}%)`;
    const title = index % columns ? undefined : { text: escapeLabel(formatLabel(name)) };
    layout[`xaxis${suffix}`] = buildLevelAxis(parameter.replace(/^agent\./, "") + share, levels);
    layout[`yaxis${suffix}`] = {
      title,
      showticklabels: Boolean(title),
      matches: index ? "y" : undefined,
    };
    return {
      xaxis: `x${suffix}`,
      yaxis: `y${suffix}`,
      y: levels.map(({ mean }) => mean),
      mode: levels.every(({ value }) => typeof value === "number") ? "lines+markers" : "markers",
      marker: { size: levels.length > 40 ? 3 : 8, color: resolveColor(getSeriesColor(0)) },
      line: { color: resolveColor(getSeriesColor(0)) },
      error_y: {
        visible: levels.length <= 200,
        array: levels.map(({ mean, greatest }) => greatest - mean),
        arrayminus: levels.map(({ mean, least }) => mean - least),
        color: resolveColor(getSeriesColor(0), 0.45),
        width: levels.length > 40 ? 0 : 4,
      },
      hoverinfo: "text",
      hovertext: levels.map((level) =>
        escapeLabel(
          `${parameter} ${formatLevel(level)}: ${formatNumber(level.mean)} over ${formatNumber(level.experiments)} experiments`,
        ),
      ),
    };
  });
  return { traces, layout };
}

function buildHeatMap(map) {
  if (typeof map === "string") return map;
  const { x, y, mean, experiments } = map;
  if (mean.flat().every((value) => value === null)) return EMPTY_MESSAGE;
  const cells = {
    type: "heatmap",
    z: mean,
    colorscale: "Viridis",
    reversescale: map.more_is_better === false,
    colorbar: { thickness: 10, outlinewidth: 0 },
    xgap: x.levels.length > 40 ? 0 : 2,
    ygap: y.levels.length > 40 ? 0 : 2,
    text: mean.map((row) => row.map((value) => (value === null ? "" : formatNumber(value)))),
    texttemplate: x.levels.length * y.levels.length <= MAX_LABELLED_CELLS ? "%{text}" : "",
    hoverongaps: false,
    hoverinfo: "text",
    hovertext: y.levels.map((yLevel, row) =>
      x.levels.map((xLevel, column) =>
        escapeLabel(
          `${x.parameter} ${formatLevel(xLevel)}, ${y.parameter} ${formatLevel(yLevel)}: ${formatNumber(mean[row][column])} over ${experiments[row][column]}`,
        ),
      ),
    ),
  };
  return {
    traces: [cells],
    layout: {
      margin: { t: 10 },
      xaxis: buildLevelAxis(x.parameter, x.levels),
      yaxis: buildLevelAxis(y.parameter, y.levels),
    },
  };
}

const updates = [
  createChart(
    document.getElementById("effects"),
    () => readEmbeddedJson("sensitivity"),
    buildSensitivityPlot,
  ),
];
const heatMapElement = document.getElementById("heat");
if (heatMapElement) {
  const controls = document.getElementById("heat-controls");
  const fetchHeatMap = () => {
    const { x, y } = Object.fromEntries(new FormData(controls));
    return x === y
      ? "Choose two different parameters."
      : fetchApi(`studies/${heatMapElement.dataset.study}/heatmap/`, { x, y });
  };
  syncFormWithUrl(controls);
  updates.push(createChart(heatMapElement, fetchHeatMap, buildHeatMap));
  controls.addEventListener("change", updates[1]);
}
onProgress(() => Promise.all(updates.map((update) => update())));
