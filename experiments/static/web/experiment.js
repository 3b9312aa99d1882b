// The histogram of an experiment's final values, and its table of trials.

import { createChart, resolveColor, escapeLabel } from "./charts.js";
import { curveConfig, curveControls } from "./curves.js";
import {
  fetchApi,
  formatNumber,
  html,
  syncFormWithUrl,
  onProgress,
  getSeriesColor,
  formatLabel,
} from "./dom.js";

const TRIAL_LIMIT = 100;
const BIN_COUNT = 40;
const experimentPath = `experiments/${curveConfig.experiments[0].id}/`;
const getCompletedCount = () => +document.getElementById("poll").dataset.version;

function describeDistribution({ distribution: { quantiles }, until_threshold: until }) {
  const [min, lower, upper, max] = ["0.0", "0.25", "0.75", "1.0"].map((level) =>
    formatNumber(quantiles[level]),
  );
  const spread = `Each trial’s mean over its last tenth runs from ${min} to ${max}; the middle half from ${lower} to ${upper}.`;
  if (!until) return spread;
  const medianText =
    until.median === null ? "" : ` The median trial took ${formatNumber(until.median)} episodes.`;
  const reached = `Of ${formatNumber(until.reached + until.never)} trials, ${formatNumber(until.reached)}`;
  return `${spread} ${reached} reached a mean of ${formatNumber(until.threshold)} ${until.metric} over ${until.window} episodes.${medianText}`;
}

/** Failed trials take many times the steps of the rest, so bins follow the curve's log scale. */
function computeLogBins(values, min, max) {
  const width = Math.log(max / min) / BIN_COUNT;
  const counts = Array(BIN_COUNT).fill(0);
  for (const value of values)
    counts[Math.min(BIN_COUNT - 1, Math.floor(Math.log(value / min) / width))] += 1;
  return {
    counts,
    edges: Array.from({ length: BIN_COUNT + 1 }, (_, index) => min * Math.exp(index * width)),
  };
}

function buildHistogram(analysis) {
  if (!analysis) return "No trial has finished yet.";
  document.getElementById("finals-note").textContent = describeDistribution(analysis);
  const { values, quantiles, figure: name } = analysis.distribution;
  const [min, max] = [quantiles["0.0"], quantiles["1.0"]];
  const isLog = curveControls.elements.log.checked && min > 0 && max > 3 * min;
  const { edges, counts } = isLog ? computeLogBins(values, min, max) : analysis.distribution;
  const bars = {
    type: "bar",
    x: counts.map((_, index) => (edges[index] + edges[index + 1]) / 2),
    width: counts.map((_, index) => 0.9 * (edges[index + 1] - edges[index])),
    y: counts,
    customdata: counts.map(
      (_, index) => `${formatNumber(edges[index])} to ${formatNumber(edges[index + 1])}`,
    ),
    hovertemplate: "%{y:,} trials: %{customdata}<extra></extra>",
    marker: { color: resolveColor(getSeriesColor(0)), line: { width: 0 } },
  };
  const xaxis = {
    title: { text: escapeLabel(formatLabel(name)) },
    type: isLog ? "log" : "linear",
    nticks: 6,
  };
  if (isLog) {
    // Plotly's own log ticks crowd together below each power of ten.
    xaxis.tickvals = [0, 1, 2, 3].map((index) =>
      Number((min * (max / min) ** ((index + 0.5) / 4)).toPrecision(2)),
    );
    xaxis.ticktext = xaxis.tickvals.map(formatNumber);
  }
  const yaxis = { title: { text: "Trials" }, dtick: Math.max(...counts) < 6 ? 1 : undefined };
  return { traces: [bars], layout: { margin: { t: 10 }, xaxis, yaxis } };
}

const updateHistogram = createChart(
  document.getElementById("finals"),
  async () =>
    getCompletedCount()
      ? fetchApi(`${experimentPath}summary/`, {
          metric: curveControls.elements.metric.value,
          bins: BIN_COUNT,
        })
      : null,
  buildHistogram,
);

const orderSelect = document.getElementById("trial-order");

async function updateTrialTable() {
  const isDescending = (orderSelect.value === "best") === (curveConfig.primary_metric !== "steps");
  const ordering =
    orderSelect.value === "number"
      ? "trial"
      : `${isDescending ? "-" : ""}final_${curveConfig.primary_metric}`;
  const note = document.getElementById("trials-note");
  const createCell = (value, className = "") =>
    html("td", { class: `numeric ${className}` }, formatNumber(value));
  const createRow = ({ trial, final_steps, total_steps, ...finals }) => {
    const link = html(
      "a",
      {
        id: `replay-${trial}`,
        href: `replay/?trial=${trial}`,
        "aria-label": `Replay trial ${trial}`,
      },
      "Replay",
    );
    return html(
      "tr",
      {},
      html("th", {}, String(trial)),
      createCell(final_steps),
      createCell(finals.final_discounted_return ?? finals.final_return),
      createCell(total_steps, "wide"),
      html("td", { class: "numeric" }, link),
    );
  };
  try {
    const { results, next } = await fetchApi(`${experimentPath}trials/`, {
      ordering,
      limit: TRIAL_LIMIT,
    });
    const focusedId = document.activeElement.id;
    document.getElementById("trials").replaceChildren(...results.map(createRow));
    document.getElementById(focusedId)?.focus({ preventScroll: true });
    note.textContent = next
      ? `The first ${TRIAL_LIMIT} in this order. The download has them all.`
      : results.length
        ? "Every completed trial."
        : "No trial has finished yet.";
  } catch (error) {
    note.textContent = error.message;
  }
}

syncFormWithUrl(orderSelect.form);
orderSelect.addEventListener("change", updateTrialTable);
curveControls.elements.metric.addEventListener("change", updateHistogram);
curveControls.elements.log.addEventListener("change", updateHistogram.redraw);
onProgress(() => Promise.all([updateHistogram(), updateTrialTable()]));
