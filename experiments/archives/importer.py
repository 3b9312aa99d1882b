"""Imports an archive atomically."""

from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import IO, Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from agents.environments import Environment
from agents.errors import FieldError, SpecError
from agents.learners import parse_agent
from agents.task import Task, TrialResult
from experiments.archives.file_format import MANIFEST_PATH, ArchivedExperiment, ArchivedTrialSet
from experiments.archives.reader import ArchiveReader
from experiments.catalog.resolver import omit_large_fields, resolve_environment_spec
from experiments.catalog.stored_environments import store_environments
from experiments.core import bulk, disk_space
from experiments.core.base_schemas import ResponseModel
from experiments.core.errors import ConflictError, NotFoundError
from experiments.core.metadata import Metadata
from experiments.execution import trial_sets
from experiments.models import Experiment, Status, Study, TrialSet
from experiments.results.storage import trial_writer
from experiments.upgrades.derived_data import derive_results

_BYTES_PER_COPY = 2 * 2**20
_BYTES_PER_RESULT = 1000  # Its Python objects.
_METADATA_FIELDS = set(Metadata.model_fields)


class ImportResponse(ResponseModel):
    study: int | None
    """Null for the archive of a single experiment."""
    experiments: list[int]
    warnings: list[str]


def import_archive(user: User, file: IO[bytes]) -> int:
    """Import `file` with `user` as the owner, and return the first experiment's id."""
    archive = ArchiveReader(file)
    manifest, environments = archive.manifest, archive.read_environments()
    sets = [
        _build_trial_set(
            archived_set,
            environments[archived_set.environment],
            f"{MANIFEST_PATH}.trial_sets.{index}",
        )
        for index, archived_set in enumerate(manifest.trial_sets)
    ]
    environment_spec = cache(_build_environment_spec)
    with transaction.atomic():
        bulk.insert_rows(sets)
        _write_trials(archive, sets)
        # Late, since a submission with the same new environment waits from here on.
        store_environments(list(environments.values()))
        study = None
        if manifest.study:
            study = Study(owner=user, imported=True, **manifest.study.model_dump())
            study.created_at = _clamp_to_now(study.created_at)
            bulk.insert_rows([study])
        experiments = []
        for archived in manifest.experiments:
            environment = environments[manifest.trial_sets[archived.trial_set].environment]
            spec = environment_spec(
                environment, archived.environment_name, archived.environment_version
            )
            experiment = _build_experiment(archived, sets[archived.trial_set], spec)
            experiment.owner, experiment.study, experiment.size = user, study, 0
            experiments.append(experiment)
        derive_results(sets, experiments, environments.__getitem__)
        bulk.insert_rows(experiments)
    return experiments[0].pk


def _write_trials(archive: ArchiveReader, sets: list[TrialSet]) -> None:
    """Write the trials of `sets`. Small sets share a COPY."""
    pending: list[tuple[int, TrialResult]] = []
    pending_bytes = 0
    for index, trial_set in enumerate(sets):
        trial_bytes = archive.manifest.trial_sets[index].record_dtype.itemsize + _BYTES_PER_RESULT
        for results in archive.read_trials(index):
            pending += [(trial_set.pk, result) for result in results]
            pending_bytes += len(results) * trial_bytes
            if pending_bytes >= _BYTES_PER_COPY:
                disk_space.require_spare_bytes()
                trial_writer.write_trials(pending)
                pending, pending_bytes = [], 0
    trial_writer.write_trials(pending)


def describe_import(first_experiment: int) -> ImportResponse:
    first = Experiment.objects.only("study").filter(pk=first_experiment).first()
    if first is None:
        raise NotFoundError(f"The imported experiment {first_experiment} has been purged.")
    study = first.study_id
    experiments = Experiment.objects.filter(Q(study=study) if study else Q(pk=first_experiment))
    rows = list(
        experiments.order_by("pk").values_list("pk", "trial_set__learner", "trial_set__source")
    )
    warnings = set()
    for learner, source in {row[1:] for row in rows}:
        try:
            trial_sets.require_current_revision(TrialSet(learner=learner, source=source))
        except ConflictError as error:
            warnings.add(f"{error} They can be read, but not verified, replayed or extended.")
    ids = [pk for pk, *_ in rows]
    return ImportResponse(study=study, experiments=ids, warnings=sorted(warnings))


def _build_trial_set(
    archived: ArchivedTrialSet, environment: Environment, field_path: str
) -> TrialSet:
    """Build a set with no key, so that no other experiment reuses trials computed elsewhere."""
    if archived.discount != environment.discount:
        message = f"differs from the environment's discount, {environment.discount}"
        raise SpecError(FieldError(f"{field_path}.discount", message, archived.discount))
    trial_set = TrialSet(
        **archived.model_dump(exclude={"environment", "discount", "revision", "trials", "sha256"}),
        **trial_sets.get_objective_fields(environment),
        environment_id=environment.digest,
        learner=f"{archived.agent['algorithm']}@{archived.revision}",
        dispatched_count=archived.trials,
        trial_seconds=1.0,
    )
    if trial_set.learner not in trial_sets.list_learner_ids():
        return trial_set
    # A worker may run it, so it must pass the validation of a submission.
    try:
        agent = parse_agent(archived.agent)
    except SpecError as error:
        raise error.prefix_fields(f"{field_path}.agent") from None
    try:
        task = Task(
            environment,
            agent,
            archived.episodes,
            archived.max_steps,
            archived.seed,
            archived.evaluation,
        )
        task.validate_compatibility()
    except SpecError as error:
        raise error.prefix_fields(field_path) from None
    if archived.own_columns != list(task.algorithm.columns):
        raise SpecError(FieldError(f"{field_path}.own_columns", "are not those of this learner"))
    trial_set.trial_seconds = trial_sets.estimate_trial_seconds(task)
    return trial_set


def _build_experiment(
    archived: ArchivedExperiment, trial_set: TrialSet, environment: dict[str, Any]
) -> Experiment:
    """An unfinished experiment is imported as cancelled, and can be resumed."""
    inputs = ("agent", "episodes", "max_steps", "seed", "evaluation")
    stopped_status = Status.FAILED if archived.error else Status.CANCELLED
    return Experiment(
        **archived.model_dump(
            include={*_METADATA_FIELDS, "variant", "trials", "completed", "error"}
        ),
        spec={key: getattr(trial_set, key) for key in inputs}
        | {"environment": environment, "trials": archived.trials},
        trial_set=trial_set,
        status=Status.SUCCEEDED if archived.completed == archived.trials else stopped_status,
        imported=True,
        created_at=_clamp_to_now(archived.created_at),
        started_at=archived.started_at and _clamp_to_now(archived.started_at),
        finished_at=_clamp_to_now(archived.finished_at),
    )


def _build_environment_spec(
    environment: Environment, name: str | None, version: int | None
) -> dict[str, Any]:
    """Keep `name` only if it resolves to the same environment in this lab."""
    options = omit_large_fields(environment.definition())
    with suppress(SpecError):
        if name:
            reference = {"name": name} | ({"version": version} if version else {})
            resolved = resolve_environment_spec(options | reference)
            if resolved.environment.digest == environment.digest:
                return {key: value for key, value in resolved.spec.items() if key != "kind"}
    return options


def _clamp_to_now(timestamp: datetime | None) -> datetime:
    """The other lab's clock may be ahead."""
    now = timezone.now()
    return min(timestamp or now, now)
