"""The archive format, independent of the database's. Later releases must read every version.

manifest.json            the Manifest below
environments/HASH.json   a whole definition, named by its content hash
trials/N.npy             trial set N as a NumPy array of records, one a trial

Version 2 adds discounts and skipped experiments. Version 1 has the first release's defaults, which
its specs leave out, and its success flags.
"""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, StringConstraints, model_validator

from agents.errors import FieldError, SpecError
from agents.learners.plugins.rules import RESERVED_COLUMN_PATTERN
from agents.task import Evaluation
from agents.validation import Strict
from experiments import specs
from experiments.core import limits
from experiments.core.metadata import Metadata, Name
from experiments.results.analysis.metrics import DISCOUNTED_RETURN
from experiments.studies.spec import MAX_EXPERIMENTS, MAX_PARAMETERS

FORMAT = "argand-archive"
VERSION = 2
READABLE_VERSIONS = (1, 2)
MANIFEST_PATH = "manifest.json"

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_JSON_BYTES = 64 * 2**20  # The manifest, and again all the environments together.
MAX_TRIALS = 2_000_000  # Over all the experiments.

Sha256Hex = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
ParameterName = Annotated[str, StringConstraints(pattern=r"^\w{1,100}$")]
MetricName = Annotated[str, StringConstraints(pattern="^[a-z][a-z0-9_]{0,59}$")]
ShortText = Annotated[str, StringConstraints(max_length=300)]
Timestamp = Annotated[
    AwareDatetime, Field(strict=False, gt=datetime.fromisoformat("2000-01-01T00Z"))
]
Coordinate = Annotated[
    str,
    StringConstraints(
        pattern=r"^(variant|trials|episodes|max_steps|seed|reuse|"
        r"(environment|agent|evaluation)(\.\w{1,100})?)$"
    ),
]
Coordinates = Annotated[
    dict[Coordinate, ShortText | int | float | bool | None],
    Field(max_length=2 * MAX_PARAMETERS + 1),
]


class ArchivedTrialSet(Strict):
    """Trials 0 … trials − 1 of one set of inputs."""

    environment: Sha256Hex
    agent: dict[ParameterName, Any] = Field(max_length=200)
    episodes: int = Field(ge=1, le=limits.MAX_EPISODES)
    max_steps: int = Field(ge=1, le=limits.MAX_STEPS)
    seed: specs.Seed
    evaluation: Evaluation | None
    discount: float = Field(1.0, ge=0, le=1)  # The environment's.
    revision: ShortText
    source: ShortText
    own_columns: list[MetricName] = Field(max_length=32)
    trials: int = Field(ge=0, le=limits.MAX_TRIALS)
    sha256: Sha256Hex  # Of the records, without the file's header.

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        algorithm = self.agent.get("algorithm")
        if not isinstance(algorithm, str) or not re.fullmatch(r"[^@]{1,100}", algorithm):
            raise ValueError("names no algorithm")
        usable = {name for name in self.own_columns if not RESERVED_COLUMN_PATTERN.fullmatch(name)}
        if self.discount < 1:
            usable.discard(DISCOUNTED_RETURN)
        if len(usable) < len(self.own_columns):
            raise ValueError("has a column twice")
        if self.evaluation and self.evaluation.every > self.episodes:
            raise ValueError("has too few episodes to have been evaluated")
        return self

    @property
    def record_dtype(self) -> np.dtype:
        return build_record_dtype(
            self.episodes, len(self.own_columns), self.evaluation_count, self.discount < 1
        )

    @property
    def evaluation_count(self) -> int:
        return self.episodes // self.evaluation.every if self.evaluation else 0


class ArchivedExperiment(Metadata):
    variant: Coordinates | None
    trial_set: int = Field(ge=0)
    environment_name: ShortText | None
    environment_version: int | None
    trials: int = Field(ge=1, le=limits.MAX_TRIALS)
    completed: int = Field(ge=0)
    error: str = Field(max_length=100_000)  # Why it failed, if it did.
    created_at: Timestamp
    started_at: Timestamp | None
    finished_at: Timestamp | None


class ArchivedSkippedExperiment(Strict):
    """An invalid experiment that its study left out."""

    name: Name
    variant: Coordinates
    reason: str = Field(max_length=100_000)


class ArchivedStudy(Metadata):
    spec: dict[str, Any]
    skipped: list[ArchivedSkippedExperiment] = Field([], max_length=MAX_EXPERIMENTS)
    created_at: Timestamp


class Manifest(Strict):
    format: Literal["argand-archive"]
    version: Literal[1, 2]
    written_by: ShortText
    study: ArchivedStudy | None
    experiments: list[ArchivedExperiment] = Field(min_length=1, max_length=MAX_EXPERIMENTS)
    trial_sets: list[ArchivedTrialSet] = Field(min_length=1, max_length=MAX_EXPERIMENTS)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.study is None and len(self.experiments) > 1:
            raise ValueError("several experiments need a study")
        required_counts: dict[int, int] = {}
        for index, experiment in enumerate(self.experiments):
            if experiment.completed > experiment.trials:
                raise SpecError(
                    FieldError(f"experiments.{index}.completed", "is more than its trials")
                )
            required_counts[experiment.trial_set] = max(
                experiment.completed, required_counts.get(experiment.trial_set, 0)
            )
        if required_counts != {
            index: trial_set.trials for index, trial_set in enumerate(self.trial_sets)
        }:
            raise ValueError("the trial sets are not those that the experiments have completed")
        for experiment in self.experiments:
            specs.check_experiment_size(
                experiment.trials, self.trial_sets[experiment.trial_set].episodes
            )
        unpacked_bytes = sum(
            trial_set.trials * trial_set.record_dtype.itemsize for trial_set in self.trial_sets
        )
        if violation := describe_size_violation(
            sum(experiment.completed for experiment in self.experiments), unpacked_bytes
        ):
            raise ValueError(violation)
        return self


def build_record_dtype(
    episodes: int, custom_metric_count: int, evaluation_count: int, is_discounted: bool
) -> np.dtype:
    discounted_fields = [("discounted_returns", "<f8", (episodes,))] if is_discounted else []
    return np.dtype(
        [
            ("steps", "<i4", (episodes,)),
            ("returns", "<f8", (episodes,)),
            ("endings", "u1", (episodes,)),
            ("own", "<f8", (custom_metric_count, episodes)),
            ("evaluation", "<f8", (3 + is_discounted, evaluation_count)),
            *discounted_fields,
        ]
    )


def describe_size_violation(trials: int, unpacked_bytes: int) -> str | None:
    if trials <= MAX_TRIALS and unpacked_bytes <= MAX_UNPACKED_BYTES:
        return None
    return (
        f"an archive holds at most {MAX_TRIALS:,} trials, which unpack to at most "
        f"{MAX_UNPACKED_BYTES // 2**30} GiB"
    )


def get_environment_path(digest: str) -> str:
    return f"environments/{digest}.json"


def get_trials_path(index: int) -> str:
    return f"trials/{index}.npy"
