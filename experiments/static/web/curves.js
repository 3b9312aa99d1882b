// The learning curves of one experiment or several.

import {
  buildBandTraces,
  createChart,
  resolveColor,
  buildReferenceLine,
  escapeLabel,
  truncateLabel,
} from "./charts.js";
import {
  SERIES_COLOR_COUNT,
  fetchApi,
  readEmbeddedJson,
  formatNumber,
  syncFormWithUrl,
  onProgress,
  getSeriesColor,
  formatLabel,
} from "./dom.js";

const MAX_CURVE_POINTS = 4000; // Beyond this the server averages neighbouring episodes.
const MAX_TOTAL_POINTS = 24_000;
const MAX_REFERENCE_DISTANCE = 5; // In multiples of the range of the curves and the best value.
const DASHES = ["solid", "dash", "dot"];
const CENTER_STATISTICS = {
  mean: {
    name: "Mean",
    description: "the mean and its 95% interval",
    query: {},
    getBand: (curve) => [curve.low, curve.high],
  },
  median: {
    name: "Median",
    description: "the median and the middle half",
    query: { quantiles: "0.25,0.75" },
    getBand: (curve) => [curve.quantiles["0.25"], curve.quantiles["0.75"]],
  },
  iqm: {
    name: "Interquartile mean",
    description: "the interquartile mean and its 95% interval",
    query: { iqm: true },
    getBand: (curve) => [curve.iqm_low, curve.iqm_high],
  },
};

export const curveConfig = readEmbeddedJson("curves");
export const curveControls = document.getElementById("curve-controls");

const element = document.getElementById("curve");
const isSingleExperiment = curveConfig.experiments.length === 1;
let baselines = {};

async function fetchCurves() {
  const { metric, centre, smooth, singles } = curveControls.elements;
  const query = {
    metric: metric.value,
    smooth: smooth.value,
    bins: Math.min(MAX_CURVE_POINTS, Math.floor(MAX_TOTAL_POINTS / curveConfig.experiments.length)),
    singles: (singles?.validity.valid && singles.value.replace(/\s/g, "")) || undefined,
    ...CENTER_STATISTICS[centre.value].query,
  };
  const selectedCentre = centre.value;
  const curves = await Promise.all(
    curveConfig.experiments.map(({ id }) => fetchApi(`experiments/${id}/curve/`, query)),
  );
  return { curves, centre: selectedCentre };
}

function buildTraces(curve, index, centre, isLog) {
  const { id, name } = curveConfig.experiments[index];
  const x = curve.episode;
  let [low, high] = CENTER_STATISTICS[centre].getBand(curve);
  if (isLog) {
    // An interval may reach below zero, which a log axis cannot show.
    const floor = curve[centre].reduce((min, y) => (y > 0 && y < min ? y : min), Infinity) / 2;
    low = low.map((y) => (y !== null && y < floor ? floor : y));
  }
  const singles = Object.entries(curve.singles).map(([trial, y], singleIndex) => ({
    x,
    y,
    name: `Trial ${trial}`,
    meta: trial,
    mode: "lines",
    line: {
      color: resolveColor(getSeriesColor(1 + (singleIndex % (SERIES_COLOR_COUNT - 1))), 0.6),
      width: 1,
    },
    showlegend: singleIndex < 10,
    hoverinfo: singleIndex < 10 ? "y+name" : "none",
  }));
  const line = {
    x,
    y: curve[centre],
    name: isSingleExperiment
      ? CENTER_STATISTICS[centre].name
      : escapeLabel(`#${id} ${truncateLabel(name)}`),
    legendgroup: id,
    mode: x.length > 1 ? "lines" : "markers",
    line: {
      color: resolveColor(getSeriesColor(index)),
      width: x.length > 1000 ? 1.25 : 2,
      dash: DASHES[Math.floor(index / SERIES_COLOR_COUNT)],
    },
    marker: { color: resolveColor(getSeriesColor(index)) },
  };
  return [
    ...singles,
    ...buildBandTraces(x, low, high, getSeriesColor(index), { legendgroup: id }),
    line,
  ];
}

function describeCurves(curves, centre, isLog) {
  const getMax = (key) => Math.max(...curves.map((curve) => curve[key]));
  const trials = isSingleExperiment
    ? `${formatNumber(getMax("trials"))} trial${getMax("trials") === 1 ? "" : "s"}`
    : "each one’s completed trials";
  return [
    `Across ${trials}: ${CENTER_STATISTICS[centre].description}.`,
    getMax("smooth") > 1 &&
      `Each trial is first smoothed over its last ${formatNumber(getMax("smooth"))} points.`,
    getMax("bin_width") > 1 &&
      `Binned: each point averages ${isSingleExperiment ? "" : "up to "}${formatNumber(getMax("bin_width"))} in a row, within each trial; downloads hold every episode.`,
    isLog &&
      curves.some((curve) => curve[centre].some((y) => y <= 0)) &&
      "Values of zero or less cannot be shown on a log scale.",
    Object.keys(curves[0].singles).length &&
      `Click a single trial to replay ${curves[0].metric.startsWith("evaluation_") ? "the training episode before that evaluation" : "that episode"}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

// Whether a linear axis that includes `y` would flatten `values` into a line.
function isDistant(y, values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  return max > min && Math.max(min - y, y - max) > MAX_REFERENCE_DISTANCE * (max - min);
}

function buildCurvePlot({ curves, centre }) {
  const nonEmptyCurves = curves.filter((curve) => curve.episode.length);
  if (!nonEmptyCurves.length) return "The curve appears when the first trial has finished.";
  const { metric } = curves[0];
  const isLog = curveControls.elements.log.checked;
  document.getElementById("curve-note").textContent = describeCurves(curves, centre, isLog);
  const episodeRange = [
    Math.min(...nonEmptyCurves.map(({ episode }) => episode[0])),
    Math.max(...nonEmptyCurves.map(({ episode }) => episode.at(-1))),
  ];
  const trainingMetric = metric.replace(/^evaluation_/, "");
  const bestName = trainingMetric === "steps" ? "Optimum" : "Fully observed optimum";
  const randomValue = baselines.random_within_horizon?.[trainingMetric];
  const bestValue = baselines.fully_observed_within_horizon?.[trainingMetric];
  const values = [bestValue, ...nonEmptyCurves.flatMap((curve) => curve[centre])].filter(
    Number.isFinite,
  );
  const referenceLines = [
    [
      "Random walk",
      randomValue,
      "dot",
      !isLog && isDistant(randomValue, values) ? "legendonly" : true,
    ],
    [bestName, bestValue, "dash", true],
  ]
    .filter(([, y]) => Number.isFinite(y))
    .map(([name, y, dash, visible]) => ({
      ...buildReferenceLine(`${name}, ${formatNumber(y)}`, y, episodeRange, dash),
      visible,
    }));
  return {
    traces: [
      ...curves.flatMap((curve, index) => buildTraces(curve, index, centre, isLog)),
      ...referenceLines,
    ],
    layout: {
      uirevision: `${metric} ${isLog}`, // A live update keeps the zoom.
      showlegend: true,
      legend: { traceorder: "normal" },
      hovermode: Object.keys(curves[0].singles).length ? "closest" : "x unified",
      xaxis: { title: { text: "Episode" }, hoverformat: ",d" },
      yaxis: {
        title: { text: escapeLabel(formatLabel(metric)) },
        type: isLog ? "log" : "linear",
        hoverformat: ",.4~r",
        minorloglabels: "complete",
        nticks: 4,
      },
    },
  };
}

function openReplayOnClick() {
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [{ x, data }] }) => {
    if (data.meta) location.href = `replay/?trial=${data.meta}&episode=${x}`;
  });
}

syncFormWithUrl(curveControls);
const updateChart = createChart(element, fetchCurves, buildCurvePlot, openReplayOnClick);
curveControls.addEventListener("change", ({ target }) => {
  const { metric, log } = curveControls.elements;
  if (target === metric && log.checked && !metric.value.endsWith("steps")) log.click();
  if (target === log) updateChart.redraw();
  else if (curveControls.reportValidity()) updateChart();
});
onProgress(updateChart);
if (curveConfig.baselines) {
  fetch(curveConfig.baselines).then(async (response) => {
    baselines = await response.json();
    updateChart.redraw();
  });
}
