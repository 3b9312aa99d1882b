// The agent's state: in its maze or, without a picture, on a chart of states against time.

import { isolateBidi, getSeriesColor, svg } from "./dom.js";
import { getCellCenter, drawMaze, buildCellsPath } from "./maze.js";

const WINDOW_STEP_COUNT = 20; // Steps across the chart of states.

/** A step without a subagent has the color --agent, which the player sets. */
export const getSubagentColor = (subagent) =>
  subagent === null ? "var(--agent)" : getSeriesColor(subagent);

export const isHierarchy = (trajectory) => trajectory.some(({ subagent }) => subagent !== null);

export const quoteLabel = (label) =>
  typeof label === "string" ? `“${isolateBidi(label)}”` : String(label);

/** With a history, a label is several observations with the newest last. */
const getLatestObservation = (label) => String(label).split(" ").at(-1);

const SIDES = ["above", "to the right", "below", "to the left"]; // By bit of a walls4 observation.

/** Describes a maze's observation `label`. Other environments have descriptive labels. */
export function explainObservation({ sensor }, label) {
  if (!sensor) return "";
  const current = getLatestObservation(label);
  const history = current === String(label) ? "" : "It sees its latest observations, newest last. ";
  if (sensor === "position")
    return `${history}${current} is the number of a cell, in reading order.`;
  if (sensor === "walls8")
    return `${history}“${current}” lists the eight adjacent cells, clockwise from above.`;
  if (!/^\d+$/.test(current))
    return `${history}“${current}” lists the cells above, to the right, below and to the left.`;
  const walls = SIDES.flatMap((side, bit) => (current & (1 << bit) ? `${side} (${1 << bit})` : []));
  const meaning = walls.length ? `a wall ${new Intl.ListFormat("en-GB").format(walls)}` : "no wall";
  return `${history}Observation ${current} means ${meaning}.`;
}

export function createEnvironmentView(scene) {
  const container = document.getElementById("environment-view");
  const legend = document.getElementById("environment-key");
  if (!scene.picture) {
    legend.textContent =
      "The true state at each step, which the agent cannot see, under what it does see.";
    return (time) => container.replaceChildren(drawStateChart(scene, time));
  }
  const hasSubagents = isHierarchy(scene.replay.trajectory);
  legend.textContent = [
    "Shaded cells look like the agent’s own.",
    hasSubagents &&
      "Dashed ones show its subgoal, and a numbered disc is where that subagent took over.",
    hasSubagents &&
      scene.replay.trajectory.some(({ subagent }) => subagent === null) &&
      "Grey steps are no subagent’s, as when the exploration policy acts.",
  ]
    .filter(Boolean)
    .join(" ");
  return createMazeView(scene, container);
}

function createMazeView({ picture, replay: { trajectory, subgoals }, segments }, container) {
  const cells = new Map(picture.cells.map((cell) => [cell.state, cell]));
  const cellsByObservation = Map.groupBy(picture.cells, (cell) => String(cell.observation));
  const getStateCenter = (state) => getCellCenter(cells.get(state));

  /** Each edge is drawn once, in the color of the last subagent to take it. */
  function drawPaths(steps) {
    const edges = new Map();
    for (const { state, next_state, subagent } of steps) {
      const [from, to] = [Math.min(state, next_state), Math.max(state, next_state)].map(
        getStateCenter,
      );
      const wraps = Math.hypot(from[0] - to[0], from[1] - to[1]) > 1.5;
      if (!wraps) edges.set(`M${from}L${to}`, subagent);
    }
    return [...Map.groupBy(edges.keys(), (edge) => edges.get(edge))].map(
      ([subagent, subagentEdges]) =>
        svg("path", { d: subagentEdges.join(""), style: `stroke: ${getSubagentColor(subagent)}` }),
    );
  }

  const aliasedCells = svg("path", { class: "aliased" });
  const subgoal = svg("path", { class: "subgoal" });
  const pastPath = svg("g", { class: "past-path" });
  const handOvers = svg("g");
  const arrow = svg("path", { class: "heading-arrow", d: "M.43 -.16L.66 0L.43 .16z" });
  const body = svg("circle", { r: 0.31 });
  const number = svg("text");
  const agent = svg("g", { class: "agent" }, arrow, body, number);
  const drawing = drawMaze(picture, { isColored: false });
  drawing
    .querySelector(".floor")
    .after(
      aliasedCells,
      subgoal,
      svg("g", { class: "full-path" }, drawPaths(trajectory)),
      pastPath,
    );
  drawing.append(handOvers, agent);
  drawing.classList.add("in-play");
  container.replaceChildren(drawing);

  return (time, step) => {
    const hasEnded = time === trajectory.length;
    const color = getSubagentColor(step.subagent);
    const [x, y] = getStateCenter(hasEnded ? step.next_state : step.state);
    const [dx, dy] = getStateCenter(step.next_state).map(
      (to, axis) => to - getStateCenter(step.state)[axis],
    );
    const subgoalLabel = hasEnded ? undefined : subgoals[step.subagent]?.at(-1);
    aliasedCells.setAttribute(
      "d",
      hasEnded
        ? ""
        : buildCellsPath(cellsByObservation.get(getLatestObservation(step.observation)) ?? []),
    );
    subgoal.setAttribute(
      "d",
      subgoalLabel === undefined
        ? ""
        : buildCellsPath(cellsByObservation.get(getLatestObservation(subgoalLabel)) ?? [], 0.08),
    );
    subgoal.style.stroke = agent.style.fill = color;
    pastPath.replaceChildren(...drawPaths(trajectory.slice(0, time)));
    handOvers.replaceChildren(
      ...segments
        .filter(({ from, subagent }) => from && from < time && subagent !== null)
        .map(({ from, subagent }) =>
          svg(
            "g",
            {
              class: "hand-over",
              transform: `translate(${getStateCenter(trajectory[from].state)})`,
              style: `fill: ${getSubagentColor(subagent)}`,
            },
            svg("circle", { r: 0.21 }),
            svg("text", {}, String(subagent + 1)),
          ),
        ),
    );
    number.textContent = step.subagent === null ? "" : step.subagent + 1;
    agent.style.transform = `translate(${x}px, ${y}px)`;
    arrow.style.display = hasEnded || !(dx || dy) ? "none" : "";
    const unwrapDelta = (delta) => (Math.abs(delta) > 1 ? -Math.sign(delta) : delta); // An edge that wraps.
    arrow.setAttribute(
      "transform",
      `rotate(${(Math.atan2(unwrapDelta(dy), unwrapDelta(dx)) * 180) / Math.PI})`,
    );
  };
}

function drawStateChart({ replay: { trajectory }, states }, time) {
  const { next_state, next_observation, subagent } = trajectory.at(-1);
  const steps = [...trajectory, { state: next_state, observation: next_observation, subagent }];
  const first = Math.max(
    0,
    Math.min(time - WINDOW_STEP_COUNT / 2, steps.length - 1 - WINDOW_STEP_COUNT),
  );
  const visibleSteps = steps.slice(first, first + WINDOW_STEP_COUNT + 1);
  const allStates = Object.keys(states).map(Number);
  const rows =
    allStates.length <= WINDOW_STEP_COUNT
      ? allStates
      : [...new Set(visibleSteps.map(({ state }) => state))].sort((a, b) => a - b);
  const [left, top, width, rowHeight] = [130, 96, 460, Math.min(80, 340 / rows.length)];
  const getX = (index) => left + (index * width) / Math.max(1, visibleSteps.length - 1);
  const getY = (state) => top + (rows.indexOf(state) + 0.5) * rowHeight;
  const bottom = top + rows.length * rowHeight;
  const truncateStart = (label, maxLength) =>
    String(label).length > maxLength ? `…${String(label).slice(1 - maxLength)}` : String(label);
  return svg(
    "svg",
    {
      class: "states",
      viewBox: `0 0 640 ${bottom + 24}`,
      role: "img",
      "aria-label": "The state at each step",
    },
    rows.flatMap((state) => [
      svg("path", { class: "rule", d: `M${left} ${getY(state)}h${width}` }),
      svg(
        "text",
        { class: "row", x: left - 14, y: getY(state) },
        svg("title", {}, states[state]),
        truncateStart(states[state], 17),
      ),
    ]),
    visibleSteps.flatMap(({ state, observation, subagent }, index) => {
      const style = `stroke: ${getSubagentColor(subagent)}; fill: ${getSubagentColor(subagent)}`;
      const getOpacity = (until) => (first + index > until ? 0.25 : 1);
      return [
        index + 1 < visibleSteps.length &&
          svg("path", {
            d: `M${getX(index)} ${getY(state)}L${getX(index + 1)} ${getY(visibleSteps[index + 1].state)}`,
            style,
            opacity: getOpacity(time - 1),
          }),
        svg("circle", {
          cx: getX(index),
          cy: getY(state),
          r: first + index === time ? 8 : 3,
          style,
          opacity: getOpacity(time),
        }),
        svg(
          "text",
          {
            class: first + index === time ? "step-label current" : "step-label",
            transform: `translate(${getX(index)} ${top - 6}) rotate(-60)`,
          },
          truncateStart(observation, 14),
        ),
        (first + index) % 5 === 0 &&
          svg("text", { x: getX(index), y: bottom + 12 }, String(first + index)),
      ];
    }),
  );
}
