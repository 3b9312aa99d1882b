"""Steps a second of every learner on one core, beside complex_q.c, by CPU time.

    uv run python benchmarks/learners.py [--repeats 3] [--learner NAME ...] [--case WORD ...]

Needs a C compiler as `cc`. Prints a Markdown table. Whole trials are timed through `run_trials`,
so starting them and collecting their results is included.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from agents.environments import resolve
from agents.errors import SpecError
from agents.learners import get_algorithms, parse_agent
from agents.run import TRIAL_BATCH_SIZE, run_trials
from agents.task import Task

STEPS_PER_TIMING = 20_000_000
MAX_TRIAL_STEPS = 500_000
C_STEPS_PER_TIMING = 2_000_000
PAPER_MAZE = {"name": "aliased-25"}
OPEN_LAYOUT = "\n".join(["S" + "." * 99, *["." * 100] * 98, "." * 99 + "G"])


def make_generated_maze(seed: int, **shape: int) -> dict[str, Any]:
    return {"kind": "generated_maze", "seed": seed, **shape}


@dataclass(frozen=True)
class Case:
    name: str
    environment: dict[str, Any]
    episodes: int
    agent: dict[str, Any] = field(default_factory=dict)
    is_single_trial: bool = False
    c_can_run: bool = True  # Otherwise it is timed on the paper's maze.


CASES = [
    Case("`aliased-25`", PAPER_MAZE, 4000),
    Case(
        "generated, path 25",
        make_generated_maze(7001, width=11, height=9, path_length=25, loops=2),
        2000,
    ),
    Case(
        "generated, path 38",
        make_generated_maze(7002, width=13, height=11, path_length=38, loops=1),
        500,
    ),
    Case("short episodes (`ring-8`)", {"name": "ring-8"}, 4000),
    Case("1 trace", PAPER_MAZE, 1000, {"traces": 1}),
    Case("8 traces", PAPER_MAZE, 1000, {"traces": 8}),
    Case("single trial", PAPER_MAZE, 4000, is_single_trial=True),
    Case("slip 0.1 †", {**PAPER_MAZE, "slip": 0.1}, 1000, c_can_run=False),
    Case(
        "slip and noise †", {**PAPER_MAZE, "slip": 0.1, "sensor_noise": 0.1}, 1000, c_can_run=False
    ),
    Case("8 actions †", {**PAPER_MAZE, "moves": 8}, 1000, c_can_run=False),
    Case(
        "10,000 states †",
        {"kind": "maze", "layout": OPEN_LAYOUT, "sensor": "position"},
        20,
        c_can_run=False,
    ),
]


def list_agents() -> dict[str, dict[str, Any]]:
    agents: dict[str, dict[str, Any]] = {}
    for name in get_algorithms():
        agents[name] = {"algorithm": name}
        if name == "hierarchical_complex_q":
            agents[f"{name}, fixed"] = {"algorithm": name, "grow_every": None}
    return agents


class Baseline:
    """The C program, on the case's maze and with its number of traces."""

    def __init__(self, case: Case, directory: Path) -> None:
        source = Path(__file__).with_name("complex_q.c").read_text()
        source = source.replace("TRACES = 4", f"TRACES = {case.agent.get('traces', 4)}")
        program, maze = directory / "complex_q", directory / "maze.txt"
        command = ["cc", "-O3", "-march=native", "-o", str(program), "-x", "c", "-", "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        environment: Any = resolve(case.environment if case.c_can_run else PAPER_MAZE)
        maze.write_text("\n".join(environment.rows()) + "\n")
        episodes = case.episodes if case.c_can_run else 1000
        task = Task(environment, parse_agent({"algorithm": "complex_q"}), episodes, 50_000, seed=0)
        task, steps = limit_episodes(task, MAX_TRIAL_STEPS)
        trials = max(1, round(C_STEPS_PER_TIMING / steps))
        self.command = [str(program), str(maze), str(trials), str(task.episodes)]

    def measure_throughput(self) -> float:
        return float(subprocess.check_output(self.command, text=True).split()[-1])


def limit_episodes(task: Task, max_steps: int) -> tuple[Task, float]:
    """Return `task` with trials cut to about `max_steps` steps, and the mean steps of a trial.

    A learner that never finds the goal would otherwise take a thousand times as long as others. The
    pilot runs also compile the kernel.
    """
    episodes = 1
    while True:
        episodes = min(task.episodes, 3 * episodes)
        pilot_results = run_trials(replace(task, episodes=episodes), range(TRIAL_BATCH_SIZE))
        cumulative_steps = np.mean([result.steps for result in pilot_results], axis=0).cumsum()
        if cumulative_steps[-1] > max_steps or episodes == task.episodes:
            episode_count = max(1, int(cumulative_steps.searchsorted(max_steps, side="right")))
            return replace(task, episodes=episode_count), cumulative_steps[episode_count - 1]


def measure_throughput(task: Task, batches: list[range]) -> float:
    started_at, steps = time.process_time(), 0
    for batch in batches:
        steps += sum(int(result.steps.sum()) for result in run_trials(task, batch))
    return steps / (time.process_time() - started_at)


def measure_case(
    case: Case, agent: dict[str, Any], baseline: Baseline, repeats: int
) -> tuple[float, float]:
    """Return the median steps per second of `agent` and of `baseline`, timed alternately."""
    parameters = parse_agent({**agent, **case.agent})
    task = Task(resolve(case.environment), parameters, case.episodes, 50_000, seed=0)
    step_divisor = 1 if task.algorithm.learner.compiled else 1000
    task, steps = limit_episodes(task, MAX_TRIAL_STEPS // step_divisor)
    trials = round(STEPS_PER_TIMING / step_divisor / steps)
    if case.is_single_trial:
        batches = [range(index, index + 1) for index in range(max(1, trials // 4))]
    else:
        batches = [range(TRIAL_BATCH_SIZE * max(1, round(trials / TRIAL_BATCH_SIZE)))]
    timings = [
        (measure_throughput(task, batches), baseline.measure_throughput()) for _ in range(repeats)
    ]
    learner_rates, c_rates = zip(*timings, strict=True)
    return median(learner_rates), median(c_rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--learner", nargs="+", choices=list(get_algorithms()), help="only these")
    parser.add_argument("--case", nargs="+", default=[""], help="only those whose names have one")
    options = parser.parse_args()
    algorithms = options.learner or list(get_algorithms())
    agents = {
        name: agent for name, agent in list_agents().items() if agent["algorithm"] in algorithms
    }
    print("Million steps a second, and times C. † C cannot run it and is timed on `aliased-25`.\n")
    print("| Case | C | " + " | ".join(f"`{name}`" for name in agents) + " |")
    print("|---|" + "--:|" * (1 + len(agents)))
    for case in CASES:
        if not any(word in case.name for word in options.case):
            continue
        cells, c_rates = [], []
        with tempfile.TemporaryDirectory() as directory:
            baseline = Baseline(case, Path(directory))
            for agent in agents.values():
                try:
                    learner_rate, c_rate = measure_case(case, agent, baseline, options.repeats)
                except SpecError:  # It has no such parameter, or rejects this environment.
                    cells.append("")
                    continue
                cells.append(f"{learner_rate / 1e6:.0f} ({learner_rate / c_rate:.1f}×)")
                c_rates.append(c_rate)
        if c_rates:
            print(
                f"| {case.name} | {median(c_rates) / 1e6:.0f} | {' | '.join(cells)} |", flush=True
            )


if __name__ == "__main__":
    main()
