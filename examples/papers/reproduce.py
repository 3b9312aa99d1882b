"""Runs both papers' experiments through the lab, draws their figures and prints their table."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import argand
from argand import PlotOptions


class Source(NamedTuple):
    """One of a paper's experiments."""

    study: str  # Its file, less ".yaml".
    reported: dict[str, str]  # What the paper's text says of each variant.
    figures: dict[str, tuple[list[str], PlotOptions]]  # By name: its variants and its options.


STEPS: PlotOptions = {"metric": "steps", "bins": 400}
REWARD: PlotOptions = {"metric": "reward_per_step", "bins": 200}
HIERARCHIES = ["flat", "fixed hierarchy", "growing hierarchy"]
SHARING = ["EPS", "profit sharing"]
SOURCES = [
    Source(
        "hierarchy-1",
        {"flat": "≈ 900", "fixed hierarchy": "≈ 700", "growing hierarchy": "≈ 50"},
        {"hierarchy-figure-2": (HIERARCHIES, STEPS)},
    ),
    Source(
        "hierarchy-2",
        {"growing hierarchy": "≈ 2000", "given subgoals": "≈ 45", "given sequences": "38"},
        {
            "hierarchy-figure-4": (["growing hierarchy", "given subgoals"], STEPS),
            "hierarchy-figure-5": (["given sequences"], {"metric": "steps", "episodes": "0-499"}),
        },
    ),
    Source(
        "profit-sharing-1",
        {"EPS": "learns; ideal 12", "profit sharing": "does not learn"},
        {"profit-sharing-figure-2": (SHARING, REWARD)},
    ),
    Source(
        "profit-sharing-2",
        dict.fromkeys(SHARING, "both alike; ideal 14"),
        {"profit-sharing-figure-4": (SHARING, REWARD)},
    ),
]
HEADER = """\
| Environment | Learner | Trials × episodes | Paper | Mean | 95% interval | Median | Near optimal |
|---|---|---|---|---|---|---|---|"""


def reproduce_papers(
    lab: argand.Client, output_directory: Path, changes: dict[str, int], suffix: str
) -> str:
    """Save the figures in `output_directory`, and return a Markdown table of final steps."""
    output_directory.mkdir(parents=True, exist_ok=True)
    spec_directory = Path(__file__).parent
    studies = [lab.submit(spec_directory / f"{source.study}.yaml", changes) for source in SOURCES]
    lines = [HEADER]
    for source, study in zip(SOURCES, studies, strict=True):
        study.wait()
        assert isinstance(study, argand.Study)
        variants = {
            experiment.data["variant"]["variant"]: experiment for experiment in study.experiments()
        }
        for name, (labels, options) in source.figures.items():
            experiments = [variants[label] for label in labels]
            annotations: PlotOptions = {
                "labels": labels,
                "title": experiments[0].spec["environment"]["name"],
            }
            figure = argand.plot(experiments, **options | annotations)
            figure.savefig(output_directory / f"{name}.{suffix}", dpi=120)
        lines += [
            format_row(name, variants[name], reported) for name, reported in source.reported.items()
        ]
    return "\n".join(lines)


def format_row(learner: str, experiment: argand.Experiment, reported: str) -> str:
    spec, summary = experiment.spec, experiment.data["summary"]
    final = summary["final_steps"]
    cells = [
        f"`{spec['environment']['name']}`",
        learner,
        f"{spec['trials']} × {spec['episodes']}",
        reported,
        format_steps(final["mean"]),
        f"{format_steps(final['low'])} to {format_steps(final['high'])}",
        format_steps(final["median"]),
        f"{summary['near_optimal']['share']:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def format_steps(value: float | None) -> str:
    return "–" if value is None else f"{value:.{0 if abs(value) >= 100 else 1}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", type=Path, default=Path("figures"), help="the output directory")
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png")
    parser.add_argument("--trials", type=int, help="instead of the published number")
    parser.add_argument("--episodes", type=int, help="instead of the published number")
    arguments = parser.parse_args()
    sizes = {"base.trials": arguments.trials, "base.episodes": arguments.episodes}
    changes = {path: size for path, size in sizes.items() if size is not None}
    try:
        print(reproduce_papers(argand.Client(), arguments.to, changes, arguments.format))
    except argand.ArgandError as error:
        sys.exit(str(error))
    print(f"The figures are in {arguments.to}/.", file=sys.stderr)


if __name__ == "__main__":
    main()
