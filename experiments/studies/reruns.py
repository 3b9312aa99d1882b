"""Reruns a study's best settings on a new seed, to remove the selection bias."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.contrib.auth.models import User
from pydantic import Field

from agents.errors import FieldError, SpecError
from agents.validation import Strict, parse_model
from experiments import specs
from experiments.core.errors import ConflictError
from experiments.core.limits import MAX_TRIALS
from experiments.models import Experiment, Study
from experiments.schemas import get_full_spec
from experiments.studies import planning, services
from experiments.studies.aggregate_rankings import AggregateRanking, build_aggregate_rankings
from experiments.studies.expansion import VARIANT_KEY, format_label
from experiments.studies.sensitivity import resolve_study_statistic

_SAMPLING_KEYS = ("seed", "trials")


class RerunRequest(Strict):
    top: int = Field(1, ge=1, le=100)
    """How many of the best settings to run again."""
    figure: str = Field("", max_length=200)
    """The statistic that ranks them, as for `results/`."""
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """Trials per experiment. The default is the original count."""
    seed: specs.Seed | None = None
    """One that the study has not used. By default it is drawn, and the new specs record it."""


def rerun_study(user: User, pk: int, data: Any) -> Study:
    """Create a study of the best settings, in each environment in which they were ranked."""
    request, study = parse_model(RerunRequest, data), services.get_study(pk)
    experiments = services.list_study_experiments(study)
    if any(experiment.is_active for experiment in experiments):
        raise ConflictError(
            "The study has no winner until it has ended. Wait for it, or cancel it."
        )
    seed = _choose_unused_seed(
        request.seed, {experiment.trial_set.seed for experiment in experiments}
    )
    variants, coordinates = {}, []
    for experiment in _select_best_experiments(experiments, request):
        retained = {
            key: value
            for key, value in (experiment.variant or {}).items()
            if key not in _SAMPLING_KEYS
        }
        name = format_label(retained)
        name = (
            name if 0 < len(name) <= 100 and name not in variants else f"experiment {experiment.pk}"
        )
        variants[name] = get_full_spec(experiment) | {
            "trials": request.trials or experiment.trials,
            "seed": seed,
        }
        coordinates.append(retained or {VARIANT_KEY: name})
    name = f"{study.name[:180] or f'study {pk}'} (fresh seed)"
    plan = planning.plan_study({"name": name, "tags": study.tags, "variants": variants})
    return services.create_study(user, replace(plan, coordinates=coordinates), rerun_of=study)


def _choose_unused_seed(seed: int | None, used: set[int]) -> int:
    if seed in used:
        raise SpecError(FieldError("seed", "chose the winner, so it is not fresh", seed))
    while seed is None or seed in used:
        seed = secrets.randbelow(10**9)
    return seed


def filter_rankings_with_winner(rankings: Sequence[AggregateRanking]) -> list[AggregateRanking]:
    """Return the `rankings` that have a winner: a ranked setting with a ranked rival.

    A study of a single setting needs no rival, since nothing was selected.
    """
    required_count = 1 if sum(len(ranking.rows) for ranking in rankings) == 1 else 2
    return [
        ranking
        for ranking in rankings
        if sum(row.rank is not None for row in ranking.rows) >= required_count
    ]


def _select_best_experiments(
    experiments: Sequence[Experiment], request: RerunRequest
) -> list[Experiment]:
    rankings = filter_rankings_with_winner(
        build_aggregate_rankings(experiments, resolve_study_statistic(experiments, request.figure))
    )
    if not rankings:
        raise ConflictError(
            "No two settings have succeeded in the same environments with the same budget, "
            "so none has won."
        )
    by_id = {experiment.pk: experiment for experiment in experiments}
    winners = [
        # One experiment for each environment, however many seeds the setting had there.
        {by_id[pk].trial_set.environment_id: by_id[pk] for pk in row.experiments}
        for ranking in rankings
        for row in ranking.rows[: request.top]
        if row.rank
    ]
    return [experiment for setting in winners for experiment in setting.values()]
