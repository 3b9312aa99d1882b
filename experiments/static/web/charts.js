// Plotly with the page's theme. The library is large, so it is loaded on first use.

import { html, isolateBidi } from "./dom.js";

let plotlyPromise;
const loadPlotly = () =>
  (plotlyPromise ??= new Promise((onload, onerror) => {
    document.head.append(
      Object.assign(html("script", { src: document.body.dataset.plotly }), { onload, onerror }),
    );
  }));

/** Escapes `text`, because Plotly interprets markup and templates in labels. */
export const escapeLabel = (text) =>
  String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

export const truncateLabel = (text, maxLength = 40) =>
  isolateBidi(
    [...text].length > maxLength ? `${[...text].slice(0, maxLength - 1).join("")}…` : text,
  );

/** Returns `cssColor` as rgba() in the current theme. */
export function resolveColor(cssColor, opacity = 1) {
  const probe = document.body.appendChild(html("span", { style: `color: ${cssColor}` }));
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red}, ${green}, ${blue}, ${opacity})`;
}

function applyTheme(layout) {
  const [text, muted, line] = ["--text", "--muted", "--line"].map((name) =>
    resolveColor(`var(${name})`),
  );
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: muted };
  const axis = {
    gridcolor: line,
    linecolor: line,
    zeroline: false,
    automargin: true,
    exponentformat: "SI",
    minexponent: 5,
    separatethousands: true,
    ticks: "",
    ticklabelstandoff: 5,
    title: { standoff: 10 },
  };
  const defaults = {
    font,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 10, r: 10, t: 28, b: 10 },
    hoverlabel: {
      bgcolor: resolveColor("var(--surface)"),
      bordercolor: line,
      font: { ...font, color: text },
      namelength: -1,
    },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", font: { color: text } },
    modebar: { bgcolor: "transparent", color: muted, activecolor: text },
    xaxis: { ...axis, showline: true, showgrid: false },
    yaxis: axis,
  };
  return { template: { layout: defaults }, ...layout };
}

const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  toImageButtonOptions: { format: "svg", filename: "argand" },
};

/**
 * Returns a function that calls `loadData` and draws `buildPlot(data)`, a plot or a message.
 * A theme change redraws. Calls never overlap: a call during a fetch runs after it.
 */
export function createChart(element, loadData, buildPlot, onDrawn = () => {}) {
  let data;
  let isLoading = false;
  let isUpdatePending = false;

  async function drawPlot() {
    if (data === undefined) return;
    const plot = buildPlot(data);
    if (typeof plot === "string") return void (element.dataset.message = plot);
    await loadPlotly();
    delete element.dataset.message;
    await Plotly.react(element, plot.traces, applyTheme(plot.layout), CONFIG);
    onDrawn(element);
  }

  async function updateChart() {
    isUpdatePending = isLoading;
    if (isLoading) return;
    isLoading = element.ariaBusy = true;
    try {
      [data] = await Promise.all([loadData(), loadPlotly()]);
      await drawPlot();
    } catch (error) {
      data = undefined;
      element.dataset.message = error.message ?? "The chart could not be loaded.";
    }
    isLoading = element.ariaBusy = false;
    if (isUpdatePending) updateChart();
  }

  document.addEventListener("themechange", drawPlot);
  return Object.assign(updateChart, { redraw: drawPlot });
}

/** Returns the trace of a horizontal line at `y`, such as the optimum. */
export function buildReferenceLine(name, y, [first, last], dash) {
  return {
    x: [first, last],
    y: [y, y],
    name,
    mode: "lines",
    line: { color: resolveColor("var(--muted)"), width: 1.25, dash },
    hoverinfo: "skip",
  };
}

export function buildBandTraces(x, low, high, cssColor, traceOptions = {}) {
  const edge = {
    x,
    mode: "lines",
    line: { width: 0 },
    hoverinfo: "skip",
    showlegend: false,
    ...traceOptions,
  };
  return [
    { ...edge, y: high, showlegend: false },
    { ...edge, y: low, fill: "tonexty", fillcolor: resolveColor(cssColor, 0.2) },
  ];
}
