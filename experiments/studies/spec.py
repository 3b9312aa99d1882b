"""The spec that a user posts to run a study."""

import math
import random
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, model_validator

from agents.environments.catalog import MAX_VERSION
from agents.errors import FieldError, SpecError, join_path
from agents.validation import MAX_EXACT_INTEGER, Strict
from experiments.core.metadata import Metadata
from experiments.specs import ExperimentSpec, Seed

MAX_EXPERIMENTS = 5000
MAX_PARAMETERS = 30
_SIGNIFICANT_DIGITS = 6  # Of a drawn number: short to read, and the same under every maths library.

DottedPath = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Version = Annotated[int, Field(ge=1, le=MAX_VERSION)]
VariantName = Annotated[str, StringConstraints(min_length=1, max_length=100)]
ExactInteger = Annotated[int, Field(ge=-MAX_EXACT_INTEGER, le=MAX_EXACT_INTEGER)]
Bounds = Annotated[
    list[Annotated[float, Field(ge=-1e100, le=1e100)]], Field(min_length=2, max_length=2)
]
AxisValues = Annotated[list[Any], Field(min_length=1, max_length=MAX_EXPERIMENTS)]


def check_numbers(data: Any, path: tuple[str | int, ...] = ()) -> None:
    """Reject numbers in raw JSON that cannot be stored: NaN, infinities and huge integers."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            check_numbers(value, (*path, key))
    elif isinstance(data, int | float) and not abs(data) < (2**63 if type(data) is int else 1e300):
        raise SpecError(FieldError(join_path(*path), "is not a number that can be stored", data))


class IntegerRange(Strict):
    """Every integer from the first to the last."""

    first: ExactInteger
    last: ExactInteger

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not 0 <= self.last - self.first < MAX_EXPERIMENTS:
            raise ValueError(f"should ascend, through at most {MAX_EXPERIMENTS:,} integers")
        return self


GridAxis = Annotated[
    Annotated[AxisValues, Tag("list")] | Annotated[IntegerRange, Tag("span")],
    Discriminator(lambda axis: "span" if isinstance(axis, dict | IntegerRange) else "list"),
]


class Sampler(Strict):
    """Give one of these."""

    uniform: Bounds | None = None
    """The least and the greatest value."""
    log_uniform: Bounds | None = None
    """The least and the greatest value, both above 0. Each power of ten is as likely."""
    integer: Annotated[list[ExactInteger], Field(min_length=2, max_length=2)] | None = None
    """The least and the greatest integer."""
    choice: AxisValues | None = None
    """Values, each as likely."""

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give one of uniform, log_uniform, integer and choice")
        bounds = self.uniform or self.log_uniform or self.integer
        if bounds and bounds[0] > bounds[1]:
            raise ValueError("the least value comes first")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("log_uniform needs values above 0")
        return self

    def get_quantile(self, fraction: float) -> Any:
        """Return the inverse CDF at `fraction`, which is in [0, 1)."""
        if self.choice:
            return self.choice[int(fraction * len(self.choice))]
        if self.integer:
            first, last = self.integer
            return min(last, first + int(fraction * (last - first + 1)))
        least, greatest = self.uniform or self.log_uniform or []
        if self.uniform:
            value = least + fraction * (greatest - least)
        else:
            value = math.exp(math.log(least) + fraction * (math.log(greatest) - math.log(least)))
        return min(greatest, max(least, float(f"{value:.{_SIGNIFICANT_DIGITS}g}")))


class RandomSearch(Strict):
    """Random settings. More draws or parameters leave the earlier values as they were."""

    draws: int = Field(ge=1, le=MAX_EXPERIMENTS)
    """How many settings to draw. A setting that is drawn again is run once."""
    seed: Seed = 0
    """Fixes the draws. It is not the experiments' seed."""
    parameters: dict[DottedPath, Sampler] = Field(min_length=1, max_length=MAX_PARAMETERS)
    """What to draw for each dotted path."""

    def draw_values(self, path: str) -> list[Any]:
        # Python guarantees this sequence, though not those of its other methods, in every release.
        stream = random.Random(f"{self.seed} {path}")
        return [self.parameters[path].get_quantile(stream.random()) for _ in range(self.draws)]


class StudySpec(Metadata):
    """Every variant is run at every point of the grid and with every draw."""

    base: dict[str, Any] = {}
    """What the experiments' specs have in common."""
    variants: dict[VariantName, dict[str, Any]] = Field({}, max_length=1000)
    """By name, each variant's overrides of the base: nested objects, or dotted paths."""
    grid: dict[DottedPath, GridAxis] = Field({}, max_length=MAX_PARAMETERS)
    """The values of each dotted path, such as `agent.alpha` or `environment.seed`."""
    random: RandomSearch | None = None
    environment_versions: dict[DottedPath, Version] = Field({}, max_length=MAX_EXPERIMENTS)
    """By name, the version of each saved environment that the study names without one. Left out,
    it is the latest, and the stored spec records it."""
    skip_invalid: bool = False
    """Leave out the experiments that are invalid and list them, rather than reject the study."""

    @model_validator(mode="before")
    @classmethod
    def _reject_misplaced_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if misplaced_keys := [
            key
            for key in ExperimentSpec.model_fields
            if key in data and key not in cls.model_fields
        ]:
            raise SpecError(
                *(FieldError(key, "belongs under `base` in a study") for key in misplaced_keys)
            )
        for path, axis in data["grid"].items() if isinstance(data.get("grid"), dict) else ():
            if (
                isinstance(axis, dict)
                and axis
                and not axis.keys() & IntegerRange.model_fields.keys()
            ):
                example = '"agent.alpha": [0.1, 0.2], or "seed": {"first": 0, "last": 9}'
                message = "a grid is not nested: give each dotted path a list of values"
                raise SpecError(FieldError(f"grid.{path}", message, None, example))
        return data

    def get_grid_values(self, path: str) -> list[Any]:
        values = self.grid[path]
        return (
            list(range(values.first, values.last + 1))
            if isinstance(values, IntegerRange)
            else values
        )
