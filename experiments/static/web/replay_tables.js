// The subagents of the episode, and the tables that the learner holds after it.

import { formatNumber, html, svg, createSwatch } from "./dom.js";
import { getPhaseDegrees, formatPolar } from "./replay_choice.js";
import { getSubagentColor, isHierarchy } from "./replay_environment.js";

const MAX_ROWS = 200;
const MAX_COLUMNS = 40;

const createHeader = (names) =>
  html(
    "thead",
    {},
    html(
      "tr",
      {},
      names.map((name, index) => html("th", { class: index ? "numeric" : undefined }, name)),
    ),
  );

function markRows(table, isCurrent) {
  for (const row of table.tBodies[0].rows) row.ariaCurrent = isCurrent(row.dataset.key);
}

export function createSubagentView({ replay: { subgoals, trajectory }, segments }, seekStep) {
  const section = document.getElementById("subagents");
  section.hidden = !isHierarchy(trajectory);
  if (section.hidden) return () => {};
  const table = section.querySelector("table");
  const segmentsBySubagent = Map.groupBy(segments, ({ subagent }) => subagent);
  segmentsBySubagent.delete(null);
  const count = Math.max(subgoals.length, ...segmentsBySubagent.keys()) + 1;
  const createRow = (_, subagent) => {
    const subagentSegments = segmentsBySubagent.get(subagent);
    const seekButton =
      subagentSegments &&
      html(
        "button",
        { type: "button", class: "small quiet" },
        `step ${formatNumber(subagentSegments[0].from)}`,
      );
    seekButton?.addEventListener("click", () => seekStep(subagentSegments[0].from));
    return html(
      "tr",
      { "data-key": subagent, class: subagentSegments ? undefined : "muted" },
      html("th", {}, createSwatch(getSubagentColor(subagent)), String(subagent + 1)),
      [
        subgoals[subagent]?.join(" → ") || "–",
        seekButton ?? "–",
        subagentSegments
          ? formatNumber(subagentSegments.reduce((sum, { steps }) => sum + steps, 0))
          : "–",
      ].map((cell) => html("td", { class: "numeric" }, cell)),
    );
  };
  section.querySelector(".help").textContent =
    `${segmentsBySubagent.size} of ${count} act in the steps shown.`;
  table.replaceChildren(
    createHeader(["Subagent", "Subgoal", "Takes over at", "Steps"]),
    html("tbody", {}, Array.from({ length: count }, createRow)),
  );
  return (_, step) => markRows(table, (key) => key === String(step.subagent));
}

function drawPhaseArrow(value) {
  const arrow = svg("path", {
    d: "M-6 0H6M2 -3L6 0L2 3",
    transform: `rotate(${-getPhaseDegrees(value)})`,
  });
  return svg("svg", { class: "phase", viewBox: "-8 -8 16 16", "aria-hidden": true }, arrow);
}

export function createTableView({ replay: { tables, actions } }) {
  const section = document.getElementById("learned");
  const names = Object.keys(tables).filter(
    (name) => tables[name].axes.length >= 1 && tables[name].axes.length <= 3,
  );
  section.hidden = !names.length;
  if (section.hidden) return () => {};
  const [tableSelect, sliceSelect] = section.querySelectorAll("select");
  const table = section.querySelector("table");
  let currentStep;

  const getAxisLabel = (axis, index) => {
    const labels = {
      observation: tables[tableSelect.value].observations?.[index],
      action: actions[index],
      subagent: index + 1,
    };
    return String(labels[axis] ?? index);
  };

  function renderSliceOptions() {
    const { axes, values } = tables[tableSelect.value];
    sliceSelect.hidden = axes.length < 3;
    sliceSelect.replaceChildren(
      ...(sliceSelect.hidden
        ? []
        : values.map(
            (_, index) => new Option(`${axes[0]} ${getAxisLabel(axes[0], index)}`, index),
          )),
    );
  }

  function renderTable() {
    const { axes, values, complex, complete } = tables[tableSelect.value];
    const [rowAxis, columnAxis] = axes.length === 3 ? axes.slice(1) : axes;
    const matrix =
      axes.length === 3
        ? values[sliceSelect.value]
        : columnAxis
          ? values
          : values.map((value) => [value]);
    const createCell = (value) =>
      html(
        "td",
        { class: "numeric" },
        complex
          ? [formatPolar(value), value.some(Boolean) && drawPhaseArrow(value)]
          : formatNumber(value),
      );
    const createRow = (cells, index) =>
      html(
        "tr",
        { "data-key": `${rowAxis} ${getAxisLabel(rowAxis, index)}` },
        html("th", {}, getAxisLabel(rowAxis, index)),
        cells.slice(0, MAX_COLUMNS).map(createCell),
      );
    const columns = (matrix[0] ?? [])
      .slice(0, MAX_COLUMNS)
      .map((_, index) => (columnAxis ? getAxisLabel(columnAxis, index) : tableSelect.value));
    table.replaceChildren(
      createHeader([rowAxis, ...columns]),
      html("tbody", {}, matrix.slice(0, MAX_ROWS).map(createRow)),
    );
    const isTruncated = !complete || matrix.length > MAX_ROWS || matrix[0]?.length > MAX_COLUMNS;
    section.querySelector("footer").textContent = [
      columnAxis && `By ${rowAxis} and ${columnAxis}.`,
      axes.includes("subagent") && "Subagents are numbered as they stand after any growth.",
      isTruncated && "The table is large, and this is a part of it.",
    ]
      .filter(Boolean)
      .join(" ");
    markCurrentRows();
  }

  const markCurrentRows = () =>
    markRows(
      table,
      (key) =>
        currentStep &&
        [
          `observation ${currentStep.observation}`,
          `subagent ${(currentStep.subagent ?? NaN) + 1}`,
        ].includes(key),
    );

  tableSelect.replaceChildren(...names.map((name) => new Option(name)));
  tableSelect.addEventListener("change", () => (renderSliceOptions(), renderTable()));
  sliceSelect.addEventListener("change", renderTable);
  renderSliceOptions();
  renderTable();
  return (_, step) => {
    const shouldSwitchSlice =
      step.subagent !== currentStep?.subagent &&
      tables[tableSelect.value].axes[0] === "subagent" &&
      (step.subagent ?? Infinity) < sliceSelect.length;
    currentStep = step;
    if (shouldSwitchSlice) sliceSelect.value = step.subagent;
    (shouldSwitchSlice ? renderTable : markCurrentRows)();
  };
}
