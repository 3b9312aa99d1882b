"""Generates a history of experiments of any size, inserted directly into the tables."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np

from experiments import specs
from experiments.core import bulk
from experiments.execution import lifecycle
from experiments.models import Experiment, Status
from experiments.results.analysis import trial_statistics
from experiments.results.analysis.summaries import compute_summary_fields
from experiments.statistics.robust import Scale

START_TIME = datetime(2020, 1, 1, tzinfo=UTC)
AGENTS = ["complex_q", "hierarchical_complex_q", "q_learning", "random"]
MAZES = ["ring-8", "sutton", "aliased-25"]
NAMES = ["baseline", "Growing hierarchy", "複素強化学習", "迷路の実験", "sweep", "100%_done", ""]
TAGS = ["paper", "draft", "論文"]


def make_history(owners, count, seed=0):
    """Insert `count` experiments with many tied and missing values."""
    rng = random.Random(seed)
    submissions = [
        specs.validate_submission({"environment": {"name": maze}, "agent": {"algorithm": agent}})
        for maze in MAZES
        for agent in AGENTS
    ]
    templates = lifecycle.create_experiments(owners[0], submissions)
    Experiment.objects.filter(pk__in=[template.pk for template in templates]).delete()
    for template in templates:
        per_trial = {
            name: np.array([9, 12, 40])
            for name in trial_statistics.list_statistics(template.trial_set)
        }
        template.completed = 100
        scale = Scale(*(np.full((len(per_trial), 1), value) for value in (0, 100, 8, 80)))
        (template.summary,) = compute_summary_fields([template], per_trial, scale)
    for first in range(0, count, 2000):
        numbers = range(first, min(count, first + 2000))
        bulk.insert_rows(
            [_make_experiment(rng, rng.choice(templates), owners, number) for number in numbers]
        )


def _make_experiment(rng, template, owners, number):
    agent = dict(template.spec["agent"])
    if "alpha" in agent:
        agent["alpha"] = rng.choice([0.05, 0.1, 0.25, 1.0, round(rng.random(), 6) or 1.0])
    if "grow_every" in agent:
        agent["grow_every"] = rng.choice([None, 9, 50, 200])
    status = rng.choices(Status.values, [1, 1, 30, 1, 2])[0]
    started = START_TIME + timedelta(hours=number // 3)
    has_ended = status not in (Status.QUEUED, Status.RUNNING)
    return Experiment(
        owner=rng.choice(owners),
        name=f"{rng.choice(NAMES)} {rng.choice(['', number])}".strip(),
        notes=rng.choice(["", "", "Ended near the optimum.", "ＡＬＰＨＡ を下げた"]),
        tags=rng.sample(TAGS, rng.randrange(3)),
        spec=template.spec | {"agent": agent, "seed": rng.randrange(1000)},
        trial_set_id=template.trial_set_id,
        trials=100,
        size=1,
        status=status,
        completed=100 if status == Status.SUCCEEDED else 0,
        summary=_randomize_floats(rng, template.summary) if status == Status.SUCCEEDED else None,
        created_at=started,
        started_at=started,
        finished_at=started + timedelta(minutes=rng.randrange(3)) if has_ended else None,
        deleted_at=started if rng.random() < 0.03 else None,
    )


def _randomize_floats(rng, value):
    if isinstance(value, dict):
        return {key: _randomize_floats(rng, child) for key, child in value.items()}
    if isinstance(value, float):
        return rng.choice([8.0, rng.uniform(8, 1000), rng.uniform(8, 1000)])
    return value
