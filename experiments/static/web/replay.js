// The replay player. `time` is the number of steps taken, and so the index of the next step.

import { createChoiceView, createAliasedStepsView } from "./replay_choice.js";
import { createSubagentView, createTableView } from "./replay_tables.js";
import {
  getSubagentColor,
  explainObservation,
  isHierarchy,
  quoteLabel,
  createEnvironmentView,
} from "./replay_environment.js";
import {
  readEmbeddedJson,
  formatNumber,
  html,
  isolateBidi,
  getSeriesColor,
  setUrlParameter,
  observeElements,
} from "./dom.js";

const getElement = (id) => document.getElementById(id);
const MIN_NUMBERED_FRACTION = 1 / 45; // A shorter timeline segment is too narrow for its number.

/** Splits `trajectory` into runs of consecutive steps by the same subagent. */
function splitIntoSegments(trajectory) {
  const segments = [];
  for (const [time, { subagent }] of trajectory.entries()) {
    if (!time || subagent !== segments.at(-1).subagent)
      segments.push({ subagent, from: time, steps: 0 });
    segments.at(-1).steps += 1;
  }
  return segments;
}

function describeStep({ replay, states, picture }, time) {
  const { trajectory, actions, subgoals } = replay;
  const step = trajectory[time];
  if (!step) {
    if (trajectory.length < replay.steps)
      return `The episode goes on for ${formatNumber(replay.steps - time)} more steps.`;
    const ending = replay.truncated ? "is truncated" : "ends";
    return `The episode ${ending} after ${formatNumber(time)} steps, with a return of ${formatNumber(replay.return)}.`;
  }
  const actor = step.subagent === null ? "The agent" : `Subagent ${step.subagent + 1}`;
  const stateText = picture ? "" : ` in state ${isolateBidi(states[step.state])}`;
  const reward = step.reward ? `, for a reward of ${formatNumber(step.reward)}` : "";
  const subgoal = subgoals[step.subagent]?.map(quoteLabel).join(" → ");
  const handsOver = step.hand_over && trajectory[time + 1].subagent !== null;
  const next = handsOver
    ? ` That meets its subgoal${subgoal ? `, ${subgoal}` : ""}, and it hands over.`
    : subgoal
      ? ` Its subgoal is ${subgoal}.`
      : "";
  return `${actor} sees ${quoteLabel(step.observation)}${stateText} and chooses ${isolateBidi(actions[step.action])}${reward}.${next}`;
}

function initPlayer(scene) {
  const { trajectory } = scene.replay;
  const end = trajectory.length;
  const segments = splitIntoSegments(trajectory);
  const views = [
    createEnvironmentView,
    createChoiceView,
    createAliasedStepsView,
    createSubagentView,
    createTableView,
  ].map((view) => view({ ...scene, segments }, seekStep));
  let time = 0;
  let playInterval = null;
  let urlTimeout;

  function showStep(requestedTime) {
    time = Math.max(0, Math.min(end, requestedTime));
    getElement("scrub").value = time;
    getElement("counter").value = getElement("scrub").ariaValueText =
      `Step ${formatNumber(time)} of ${formatNumber(scene.replay.steps)}`;
    getElement("step-description").textContent = describeStep(scene, time);
    const step = trajectory[Math.min(time, end - 1)];
    getElement("observation-key").textContent = explainObservation(scene, step.observation);
    for (const view of views) view(time, step);
    clearTimeout(urlTimeout); // Browsers rate-limit history.replaceState().
    urlTimeout = setTimeout(() => setUrlParameter("step", time || null), 250);
  }

  function setPlaying(isPlaying) {
    clearInterval(playInterval);
    if (isPlaying && time === end) showStep(0);
    playInterval = isPlaying ? setInterval(advanceStep, 1000 / getElement("speed").value) : null;
    getElement("play").textContent = isPlaying ? "Pause" : "Play";
    getElement("step-description").ariaLive = isPlaying ? "off" : "polite";
  }

  function advanceStep() {
    showStep(time + 1);
    if (time === end) setPlaying(false);
  }

  function seekStep(requestedTime) {
    setPlaying(false);
    showStep(requestedTime);
  }

  const keyHandlers = {
    " ": () => setPlaying(!playInterval),
    ArrowLeft: (stride) => seekStep(time - stride),
    ArrowRight: (stride) => seekStep(time + stride),
    Home: () => seekStep(0),
    End: () => seekStep(end),
    "[": () => seekStep(segments.findLast(({ from }) => from < time)?.from ?? 0),
    "]": () => seekStep(segments.find(({ from }) => from > time)?.from ?? end),
  };
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(key)); // Some layouts need AltGr.
    // Space plays even while a button has the focus. Enter still presses the button.
    const isControlFocused = target.matches("input:not(#scrub), select, .scroll, summary");
    if (!(key in keyHandlers) || isShortcut || isControlFocused) return;
    event.preventDefault();
    keyHandlers[key](event.shiftKey ? 10 : 1);
  });
  getElement("play").addEventListener("click", keyHandlers[" "]);
  getElement("back").addEventListener("click", () => seekStep(time - 1));
  getElement("forward").addEventListener("click", () => seekStep(time + 1));
  getElement("speed").addEventListener("change", () => setPlaying(Boolean(playInterval)));
  getElement("scrub").addEventListener("input", ({ target }) => seekStep(target.valueAsNumber));

  getElement("stage").style.setProperty(
    "--agent",
    isHierarchy(trajectory) ? "var(--muted)" : getSeriesColor(0),
  );
  getElement("scrub").max = end;
  getElement("segments").replaceChildren(
    ...segments.map(({ subagent, steps }) => {
      const number =
        subagent !== null && steps / end >= MIN_NUMBERED_FRACTION && String(subagent + 1);
      return html(
        "span",
        { style: `flex-grow: ${steps}; background: ${getSubagentColor(subagent)}` },
        number,
      );
    }),
  );
  setUrlParameter("trial", scene.replay.trial);
  setUrlParameter("episode", scene.replay.episode);
  showStep(parseInt(new URLSearchParams(location.search).get("step")) || 0);
}

observeElements("#scene", () => initPlayer(readEmbeddedJson("scene")));
