"""Validates all of a study's experiments, and estimates their cost."""

from dataclasses import dataclass, replace
from typing import Any

import orjson
from django.db.models import Avg, Exists, OuterRef

from agents.environments.base import estimate_model_bytes
from agents.errors import FieldError, SpecError
from agents.task import Task
from agents.validation import MAX_FIELD_ERRORS, compute_content_hash, parse_model
from experiments import specs
from experiments.catalog.resolver import ResolvedEnvironment, resolve_environment_spec
from experiments.core.base_schemas import ResponseModel
from experiments.execution import trial_sets
from experiments.models import Trial, TrialSet
from experiments.specs import Submission
from experiments.studies.expansion import drop_fixed_paths, expand_study, format_label
from experiments.studies.spec import StudySpec, check_numbers

MAX_STORED_EPISODES = 5_000_000_000
MAX_ENVIRONMENTS = 1000
MAX_BYTES = 64 * 2**20  # Of the experiments' specs and their distinct environments, compiled.
MAX_INVALID_ENVIRONMENTS = 20  # A large one takes seconds to reject.
MAX_REASON_LENGTH = 1000
_MAX_FAILURES = 5 * MAX_FIELD_ERRORS
_MAX_PREVIEW_EXPERIMENTS = 100


class PlannedExperiment(ResponseModel):
    name: str
    variant: dict[str, Any]


class SkippedExperiment(PlannedExperiment):
    reason: str
    """The error that submitting it alone would give."""


@dataclass(frozen=True)
class StudyPlan:
    spec: StudySpec
    submissions: list[Submission]
    coordinates: list[dict[str, Any]]
    skipped: list[SkippedExperiment]


class StudyPreviewResponse(ResponseModel):
    experiments: int
    environments: int
    trials: int
    episodes: int
    """Over all the trials."""
    reused_trials: int
    """Those that would not be computed: the lab has them, or the study asks for them twice."""
    rough_core_seconds: float
    """For the rest. Measured, where the lab has run that learner on that environment and budget.
    Otherwise a guess, from a random walk, that can be ten times off either way."""
    first: list[PlannedExperiment]
    """The first hundred experiments."""
    skipped: list[SkippedExperiment]
    """With `skip_invalid`, the experiments that would be left out."""


def plan_study(data: Any) -> StudyPlan:
    """Validate `data`. A SpecError names each invalid path in the study once."""
    study = parse_model(StudySpec, data)
    budget = _StudyBudget(study.environment_versions)
    errors: dict[str, FieldError] = {}
    plan = StudyPlan(study, [], [], [])
    fixed = {path for path in study.grid if len(study.get_grid_values(path)) == 1}
    for point in expand_study(study):
        coordinates = point.coordinates
        name = format_label(drop_fixed_paths(coordinates, fixed)) or study.name
        metadata = {"name": name[:200], "tags": study.tags}
        try:
            submission = specs.validate_submission(
                point.build_spec() | metadata, budget.choose_environment
            )
        except SpecError as error:
            for field_error in map(point.locate_error, error.problems):
                errors.setdefault(field_error.field, field_error)
            reason = str(error)[:MAX_REASON_LENGTH]
            plan.skipped.append(
                SkippedExperiment(name=name[:200], variant=coordinates, reason=reason)
            )
        else:
            budget.add_submission(submission)
            plan.submissions.append(submission)
            plan.coordinates.append(coordinates)
        # Building an error is slow, and one in the base repeats in every experiment.
        failure_count = len(plan.skipped) + MAX_FIELD_ERRORS * budget.invalid_environment_count
        if not study.skip_invalid and (
            len(errors) >= MAX_FIELD_ERRORS or failure_count >= _MAX_FAILURES
        ):
            break
        budget.check_limits()
    if errors and not (study.skip_invalid and plan.submissions):
        *others, last = list(errors.values())[:MAX_FIELD_ERRORS]
        if plan.submissions:
            hint = ". With `skip_invalid: true`, the study runs its valid experiments"
            last = replace(last, message=last.message + hint)
        raise SpecError(*others, last)
    check_numbers(data)  # A value that is overridden, or never drawn, is in no experiment.
    if budget.versions:
        pinned = study.model_copy(update={"environment_versions": budget.versions})
        return replace(plan, spec=pinned)
    return plan


def preview_study(data: Any) -> StudyPreviewResponse:
    plan = plan_study(data)
    largest_by_key: dict[str | int, Submission] = {}
    for index, submission in sorted(
        enumerate(plan.submissions), key=lambda pair: pair[1].spec.trials
    ):
        inputs = trial_sets.get_trial_inputs(submission.task) if submission.spec.reuse else None
        largest_by_key[index if inputs is None else compute_content_hash(inputs)] = submission
    shared = TrialSet.objects.filter(
        key__in=[key for key in largest_by_key if isinstance(key, str)]
    )
    dispatched_counts = dict(shared.values_list("key", "dispatched_count"))
    uncomputed = [
        (max(0, submission.spec.trials - dispatched_counts.get(str(key), 0)), submission)
        for key, submission in largest_by_key.items()
    ]
    trials = sum(submission.spec.trials for submission in plan.submissions)
    trial_seconds = _estimate_trial_seconds([submission.task for _, submission in uncomputed])
    seconds = sum(count * cost for (count, _), cost in zip(uncomputed, trial_seconds, strict=True))
    return StudyPreviewResponse(
        experiments=len(plan.submissions),
        environments=len({submission.task.environment.digest for submission in plan.submissions}),
        trials=trials,
        episodes=sum(
            submission.spec.trials * submission.spec.episodes for submission in plan.submissions
        ),
        reused_trials=trials - sum(count for count, _ in uncomputed),
        rough_core_seconds=float(f"{seconds:.2g}"),
        first=[
            PlannedExperiment(name=submission.spec.name, variant=variant)
            for submission, variant in zip(
                plan.submissions[:_MAX_PREVIEW_EXPERIMENTS], plan.coordinates, strict=False
            )
        ],
        skipped=plan.skipped,
    )


def _estimate_trial_seconds(tasks: list[Task]) -> list[float]:
    """Return each task's measured time in similar trial sets, or else a static estimate."""
    keys = [
        (
            task.environment.digest,
            trial_sets.format_learner_id(task.algorithm),
            task.episodes,
            task.max_steps,
        )
        for task in tasks
    ]
    key_fields = ("environment", "learner", "episodes", "max_steps")
    timed = TrialSet.objects.filter(
        Exists(Trial.objects.filter(trial_set=OuterRef("pk"))),
        key__isnull=False,  # Imported trials were not timed here.
        **{
            f"{field}__in": {values[index] for values in keys}
            for index, field in enumerate(key_fields)
        },
    )
    mean_seconds = {
        row[:-1]: row[-1] for row in timed.values_list(*key_fields).annotate(Avg("trial_seconds"))
    }
    return [
        mean_seconds.get(key) or trial_sets.estimate_trial_seconds(task)
        for key, task in zip(keys, tasks, strict=True)
    ]


class _StudyBudget:
    """Resolves each environment once, and enforces a study's limits during its expansion."""

    def __init__(self, versions: dict[str, int]) -> None:
        self.versions = dict(versions)  # Of the saved environments that are named without one.
        self.environments: dict[Any, ResolvedEnvironment | SpecError] = {}
        self.byte_count = self.episode_count = self.invalid_environment_count = 0

    def choose_environment(self, data: dict[str, Any]) -> ResolvedEnvironment:
        # The values are the study's own objects, so their identity replaces hashing a large table.
        key = tuple(
            (name, id(value) if isinstance(value, list | dict) else value, type(value))
            for name, value in data.items()
        )
        if key not in self.environments:
            try:
                self.environments[key] = resolved = self._choose_pinned_environment(data)
                environment = resolved.environment
                self.byte_count += estimate_model_bytes(environment.model) + _get_json_size(
                    environment.definition()
                )
            except SpecError as error:
                self.environments[key] = error
                self.invalid_environment_count += 1
        cached = self.environments[key]
        if isinstance(cached, SpecError):
            raise SpecError(*cached.problems)
        return cached

    def _choose_pinned_environment(self, data: dict[str, Any]) -> ResolvedEnvironment:
        name = data.get("name")
        if not isinstance(name, str) or data.get("version") is not None:
            return resolve_environment_spec(data)
        if name in self.versions:
            return resolve_environment_spec(data | {"version": self.versions[name]})
        resolved = resolve_environment_spec(data)
        if version := resolved.spec.get("version"):
            self.versions[name] = version
        return resolved

    def add_submission(self, submission: Submission) -> None:
        self.byte_count += _get_json_size([submission.environment_spec, submission.spec.agent])
        self.episode_count += submission.spec.trials * submission.spec.episodes

    def check_limits(self) -> None:
        for used, limit, quantity in (
            (self.episode_count, MAX_STORED_EPISODES, "episodes, over all its trials"),
            (len(self.environments), MAX_ENVIRONMENTS, "distinct environments"),
            (self.invalid_environment_count, MAX_INVALID_ENVIRONMENTS, "invalid environments"),
            (self.byte_count, MAX_BYTES, "bytes of specs and compiled environments"),
        ):
            if used > limit:
                message = f"the study has too many {quantity}; split it"
                raise SpecError(FieldError("", message, None, f"at most {limit:,}"))


def _get_json_size(data: Any) -> int:
    return len(orjson.dumps(data))
