"""Run the studies of docs/reference/subgoal-discovery.md, print its tables and draw its figure.

    python examples/subgoal-discovery/report.py [FIGURE]

The lab reuses trials that it already has, so a second run computes nothing.
"""

import sys
from pathlib import Path
from typing import cast

import argand
import pandas as pd
from matplotlib.figure import Figure

MARGIN = 1.1
SMOOTHING = 20
TICKS = (1, 2, 5, 10, 20, 50)


def run_study(name: str) -> argand.Study:
    return cast(argand.Study, argand.submit(Path(__file__).with_name(f"{name}.yaml")).wait())


def load_trials(study: argand.Study) -> pd.DataFrame:
    """Return a row per trial, with its final steps as a multiple of the shortest path."""
    experiments = study.experiments().frame()
    maze_properties = pd.DataFrame({"optimal": experiments["optimal_steps"], "condition": "plain"})
    maze_properties.loc[experiments["environment.slip"] > 0, "condition"] = "slip"
    maze_properties.loc[experiments["environment.starts"] > 1, "condition"] = "starts"
    trials = study.trials().join(maze_properties, on="experiment")
    return trials.assign(ratio=trials["final_steps"] / trials["optimal"])


def print_summary(title: str, trials: pd.DataFrame, by: list[str]) -> None:
    table = trials.groupby(by, sort=False).agg(
        trials=("ratio", "size"),
        within=("ratio", lambda ratio: 100 * (ratio <= MARGIN).mean()),
        mean=("ratio", "mean"),
        median=("ratio", "median"),
        worst=("ratio", "max"),
        final_return=("final_return", "mean"),
        thousand_steps=("total_steps", lambda steps: steps.mean() / 1000),
        subagents=("final_subagents", "mean"),
    )
    print(f"\n{title}\n{table.round(3).to_string()}")


def print_wins(trials: pd.DataFrame) -> None:
    mazes = ["condition", "environment", "environment.loops", "environment.seed"]
    means = trials.pivot_table("ratio", mazes, "variant")
    discovery_means = means.pop("subgoal_discovery")
    wins = (
        means.ge(discovery_means, axis=0).where(means.notna()).groupby("condition").sum(min_count=1)
    )
    print(f"\nMazes in which subgoal_discovery's mean is at least as good\n{wins.to_string()}")


def plot_comparison(comparison: argand.Study, path: str) -> None:
    """Each learner's curve of steps over the shortest path, averaged over the mazes."""
    curves: dict[str, list[pd.Series]] = {}
    for experiment in comparison.experiments():
        curve = experiment.curve("steps", smooth=SMOOTHING).set_index("episode")["mean"]
        learner = experiment.data["variant"]["variant"]
        curves.setdefault(learner, []).append(curve / experiment.data["optimal_steps"])
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(yscale="log", xlabel="Episode", ylabel="Steps ÷ shortest path")
    for learner, by_maze in curves.items():
        axes.plot(pd.concat(by_maze, axis=1).mean(axis=1), label=learner, linewidth=1.2)
    axes.set_yticks(TICKS, [str(tick) for tick in TICKS])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)


def main(figure_path: str = "subgoal-discovery.png") -> None:
    target = load_trials(run_study("target"))
    print_summary("Target", target, ["condition"])
    print_summary("Target, by maze", target, ["optimal", "environment.loops"])
    comparison = run_study("comparison")
    comparison_trials = pd.concat([load_trials(comparison), load_trials(run_study("robustness"))])
    print_summary("Comparison", comparison_trials, ["condition", "variant"])
    print_wins(comparison_trials)
    print_summary("Ablation", load_trials(run_study("ablation")), ["variant", "condition"])
    print_summary("Limits", load_trials(run_study("limits")), ["environment", "optimal", "variant"])
    plot_comparison(comparison, figure_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
