// The Q-values of a step, on the complex plane or as numbers, and its action probabilities.

import { formatNumber, html, svg, createSwatch } from "./dom.js";
import { getSubagentColor, quoteLabel } from "./replay_environment.js";

const GLYPHS = {
  up: "↑",
  right: "→",
  down: "↓",
  left: "←",
  "up-right": "↗",
  "down-right": "↘",
  "down-left": "↙",
  "up-left": "↖",
};
const PLANE_LEGEND =
  "The reference value I turns with each step; dots show where it was. The further an action’s Q reaches along I, the better it fits.";
const RADIUS = 100;
const TRAIL_STEP_COUNT = 24;
const MAX_ARROWS = 12;
const MAX_LISTED_STEPS = 24;

const isPair = (value) => Array.isArray(value) && value.every(Number.isFinite);
const getMagnitude = (value) => (isPair(value) ? Math.hypot(...value) : 0);
const computeFit = (value, reference) =>
  isPair(value) && isPair(reference) ? value[0] * reference[0] + value[1] * reference[1] : NaN;
const isComplex = (step) => Array.isArray(step.q?.[0]);

export const getPhaseDegrees = ([real, imaginary]) =>
  Math.round((Math.atan2(imaginary, real) * 180) / Math.PI);
export const formatPolar = (value) =>
  getMagnitude(value)
    ? `${formatNumber(getMagnitude(value))} ∠ ${formatNumber(getPhaseDegrees(value))}°`
    : isPair(value)
      ? "0"
      : "–";

function formatProbability(probability) {
  if (probability > 0 && probability < 0.005) return "<1%";
  return probability > 0.995 && probability < 1 ? ">99%" : `${Math.round(100 * probability)}%`;
}

const getAllowedActions = (step) =>
  step.allowed.flatMap((allowed, action) => (allowed ? [action] : []));

/** Draws the Q-values of `step` as arrows, with the reference value and its trail. `isSmall` omits labels. */
function drawPlane(step, glyphs, { isSmall = false, previousSteps = [] }) {
  const compareActions = (a, b) =>
    (a === step.action) - (b === step.action) || getMagnitude(step.q[a]) - getMagnitude(step.q[b]);
  const visibleActions = getAllowedActions(step)
    .sort(compareActions)
    .slice(-MAX_ARROWS)
    .filter((action) => isPair(step.q[action]));
  const maxMagnitude = Math.max(
    getMagnitude(step.reference),
    ...visibleActions.map((action) => getMagnitude(step.q[action])),
  );
  const toPoint = ([real, imaginary], scale = RADIUS / (maxMagnitude || 1)) => [
    real * scale,
    -imaginary * scale,
  ];
  const createLabel = ([x, y], className, text) =>
    !isSmall && svg("text", { x, y, class: className }, text);
  const parts = [
    svg("circle", { class: "disc", r: RADIUS }),
    !isSmall && svg("circle", { class: "rule", r: RADIUS / 2 }),
    svg("path", { class: "rule", d: "M-108 0H108M0 -108V108" }),
    createLabel([120, 0], "quiet", "Re"),
    createLabel([0, -116], "quiet", "Im"),
    createLabel(
      [0, 116],
      "quiet",
      maxMagnitude ? `radius ${formatNumber(maxMagnitude)}` : "nothing is learned here yet",
    ),
  ];
  const length = getMagnitude(step.reference);
  const trail = previousSteps.filter(
    ({ reference }) => getMagnitude(reference) && getMagnitude(reference) <= 1.1 * maxMagnitude,
  );
  if (trail.length && length) {
    parts.push(
      svg("path", {
        class: "trail",
        d: `M${[...trail, step].map(({ reference }) => toPoint(reference)).join("L")}`,
      }),
    );
    for (const { reference, subagent } of trail) {
      const [cx, cy] = toPoint(reference);
      parts.push(svg("circle", { cx, cy, r: 2.3, style: `fill: ${getSubagentColor(subagent)}` }));
    }
  }
  if (length) {
    const getPointOnReference = (distance) => toPoint(step.reference, distance / length);
    parts.push(
      svg("path", {
        class: "reference-line",
        d: `M${getPointOnReference(-RADIUS)}L${getPointOnReference(RADIUS)}`,
      }),
    );
    for (const action of isSmall ? [] : visibleActions) {
      const foot = getPointOnReference(
        (computeFit(step.q[action], step.reference) / length / maxMagnitude) * RADIUS,
      );
      parts.push(svg("path", { class: "projection", d: `M${toPoint(step.q[action])}L${foot}` }));
    }
  }
  const tips = visibleActions.map((action) => {
    const style = `color: ${action === step.action ? getSubagentColor(step.subagent) : "var(--muted)"}`;
    const [x, y] = toPoint(step.q[action]);
    parts.push(svg("path", { class: "value", style, d: `M0 0L${x} ${y}` }));
    return svg(
      "g",
      { class: "tip", style },
      svg("circle", { cx: x, cy: y, r: isSmall ? 10 : 7.5 }),
      createLabel([x, y], "glyph", glyphs[action]),
    );
  });
  if (length) {
    const [[x, y], rotation] = [toPoint(step.reference), -getPhaseDegrees(step.reference)];
    const head = isSmall ? "M0 0l-24 -11v22z" : "M0 0l-14 -5v10z";
    const normal = [step.reference[1], -step.reference[0]];
    const labelOffset = toPoint(
      normal,
      (computeFit(step.q[step.action], normal) > 0 ? -12 : 12) / length,
    ); // Away from the chosen value.
    parts.push(svg("path", { class: "reference", d: `M0 0L${x * 0.95} ${y * 0.95}` }));
    parts.push(
      svg("path", {
        class: "reference-head",
        d: head,
        transform: `translate(${x} ${y}) rotate(${rotation})`,
      }),
    );
    tips.push(
      createLabel([x * 0.75 + labelOffset[0], y * 0.75 + labelOffset[1]], "reference-name", "I"),
    );
  }
  const viewBox = isSmall ? "-112 -112 224 224" : "-132 -124 264 248";
  const description = `The Q-values on the complex plane. The reference value is ${formatPolar(step.reference)}.`;
  return svg(
    "svg",
    { viewBox, class: isSmall ? "small-plane" : undefined, role: "img", "aria-label": description },
    parts,
    tips,
  );
}

const getGlyphs = (actions) => actions.map((name, action) => GLYPHS[name] ?? String(action + 1));

export function createChoiceView({ replay: { actions, trajectory } }) {
  const [container, table, legend, acting] = ["plane", "choices", "choice-key", "acting"].map(
    (id) => document.getElementById(id),
  );
  const glyphs = getGlyphs(actions);
  table.classList.toggle("dense", trajectory.some(isComplex));

  return (time, step) => {
    const stepIndex = Math.min(time, trajectory.length - 1);
    const hasReference = isComplex(step) && step.reference;
    container.hidden = !isComplex(step);
    legend.textContent = hasReference
      ? PLANE_LEGEND
      : step.q || step.probabilities
        ? ""
        : "The learner reports no values for this choice.";
    const color = getSubagentColor(step.subagent);
    const createBar = (probability) =>
      html(
        "span",
        { class: "bar" },
        html("i", { style: `width: ${100 * probability}%; background: ${color}` }),
      );
    const columns = [
      step.q && ["Q", (action) => (isComplex(step) ? formatPolar : formatNumber)(step.q[action])],
      hasReference && ["Fit", (action) => formatNumber(computeFit(step.q[action], step.reference))],
      step.probabilities && [
        "Probability",
        (action) => [
          createBar(step.probabilities[action]),
          html("span", { class: "share" }, formatProbability(step.probabilities[action])),
        ],
      ],
    ].filter(Boolean);
    const createRow = (action) =>
      html(
        "tr",
        { "aria-current": action === step.action },
        html(
          "th",
          {},
          (isComplex(step) || actions[action] in GLYPHS) && `${glyphs[action]} `,
          actions[action],
          action === step.action && html("span", { class: "muted wide" }, " chosen"),
        ),
        columns.map(([, formatCell]) => html("td", { class: "numeric" }, formatCell(action))),
      );
    if (isComplex(step))
      container.replaceChildren(
        drawPlane(step, glyphs, {
          previousSteps: trajectory.slice(Math.max(0, stepIndex - TRAIL_STEP_COUNT), stepIndex),
        }),
      );
    const subagentLabel =
      step.subagent === null ? [] : [createSwatch(color), `Subagent ${step.subagent + 1} · `];
    acting.replaceChildren(
      ...subagentLabel,
      `sees ${quoteLabel(step.observation)}`,
      hasReference ? ` · I = ${formatPolar(step.reference)}` : "",
    );
    table.replaceChildren(
      html(
        "thead",
        {},
        html(
          "tr",
          {},
          html("th", {}, "Action"),
          columns.map(([name]) => html("th", { class: "numeric" }, name)),
        ),
      ),
      html("tbody", {}, getAllowedActions(step).map(createRow)),
    );
  };
}

/** Lists the steps of the episode that have the current step's observation. */
export function createAliasedStepsView({ replay: { actions, trajectory }, states }, seekStep) {
  const section = document.getElementById("aliased-steps");
  const strip = section.querySelector(".step-list");
  const glyphs = getGlyphs(actions);
  const timesByObservation = Map.groupBy(trajectory.keys(), (time) => trajectory[time].observation);
  let renderedPageStart;

  function createStepButton(time) {
    const step = trajectory[time];
    const button = html(
      "button",
      { type: "button", class: "plane", "data-time": time, title: states[step.state] },
      isComplex(step) && drawPlane(step, glyphs, { isSmall: true }),
      html(
        "b",
        {},
        step.subagent !== null && createSwatch(getSubagentColor(step.subagent)),
        actions[step.action],
      ),
      html(
        "small",
        {},
        `step ${formatNumber(time)}`,
        getMagnitude(step.reference) > 0 && ` · ${formatNumber(getPhaseDegrees(step.reference))}°`,
      ),
    );
    button.addEventListener("click", () => seekStep(time));
    return button;
  }

  return (time, step) => {
    const times = timesByObservation.get(step.observation);
    const index = times.indexOf(Math.min(time, trajectory.length - 1));
    const pageStart = index - (index % MAX_LISTED_STEPS);
    if (renderedPageStart !== times[pageStart]) {
      renderedPageStart = times[pageStart];
      const pageTimes = times.slice(pageStart, pageStart + MAX_LISTED_STEPS);
      const stateCount = new Set(times.map((stepTime) => trajectory[stepTime].state)).size;
      const countText =
        times.length > 1
          ? `${formatNumber(times.length)} times, in ${formatNumber(stateCount)} state${stateCount > 1 ? "s" : ""}`
          : "Only once";
      const explanation = isComplex(step)
        ? `; only ${step.subagent === null ? "the phase of I" : "the subagent and the phase of I"} can tell them apart`
        : "";
      section.querySelector("h2").textContent =
        `Each time the agent sees ${quoteLabel(step.observation)}`;
      section.querySelector(".help").textContent =
        `${countText}${stateCount > 1 ? explanation : ""}.${pageTimes.length < times.length ? ` These are ${pageStart + 1} to ${pageStart + pageTimes.length}.` : ""}`;
      strip.replaceChildren(...pageTimes.map(createStepButton));
    }
    for (const button of strip.children) button.ariaCurrent = +button.dataset.time === time;
  };
}
