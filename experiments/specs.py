"""The spec of an experiment, and its validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from agents.environments.analysis.objective import get_objective
from agents.errors import FieldError, SpecError
from agents.learners import parse_agent
from agents.task import Evaluation, Task
from agents.validation import MAX_EXACT_INTEGER, parse_model
from experiments.catalog.resolver import ResolvedEnvironment, resolve_environment_spec
from experiments.core.limits import MAX_EPISODES, MAX_STEPS, MAX_STORED_EPISODES, MAX_TRIALS
from experiments.core.metadata import Metadata

Seed = Annotated[int, Field(ge=0, le=MAX_EXACT_INTEGER - 1)]


class ExperimentSpec(Metadata):
    """An experiment to run."""

    environment: dict[str, Any]
    """A built-in or saved environment by `name`, with any options, or a whole one by `kind`."""
    agent: dict[str, Any]
    """The `algorithm` and its parameters."""
    trials: int = Field(100, ge=1, le=MAX_TRIALS)
    """Independent runs, each from empty tables."""
    episodes: int = Field(1000, ge=1, le=MAX_EPISODES)
    """Episodes in each trial."""
    max_steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = None
    """An episode is cut off after this many steps. Left out, it is 50,000, unless a random policy
    may never end: then the least H with discountᴴ ≤ 10⁻⁴, or 1,000 with no discount."""
    seed: Seed = 0
    """With a trial's index, fixes all of its random draws."""
    evaluation: Evaluation | None = None
    """Greedy episodes with learning off, stored as their own metrics."""
    reuse: bool = True
    """Use trials that the lab has already computed from the same inputs."""


@dataclass(frozen=True)
class Submission:
    """A validated spec, with its task."""

    spec: ExperimentSpec
    task: Task
    environment_spec: dict[str, Any]

    def build_resolved_spec(self) -> dict[str, Any]:
        budget = self.spec.model_dump(
            mode="json", include={"trials", "episodes", "max_steps", "seed", "evaluation"}
        )
        agent = self.task.agent.model_dump(mode="json")
        return {"environment": self.environment_spec, "agent": agent, **budget}


def validate_submission(
    data: Any,
    environment_resolver: Callable[
        [dict[str, Any]], ResolvedEnvironment
    ] = resolve_environment_spec,
) -> Submission:
    """Raise a SpecError with all field errors of the first validation stage that fails."""
    spec = parse_model(ExperimentSpec, data)
    check_experiment_size(spec.trials, spec.episodes)
    field_errors: list[FieldError] = []
    try:
        environment, environment_spec = environment_resolver(spec.environment)
    except SpecError as error:
        field_errors += error.prefix_fields("environment").problems
    try:
        agent = parse_agent(spec.agent)
    except SpecError as error:
        field_errors += error.prefix_fields("agent").problems
    if field_errors:
        raise SpecError(*field_errors)
    max_steps = spec.max_steps or min(get_objective(environment).default_max_steps, MAX_STEPS)
    spec = spec.model_copy(update={"max_steps": max_steps})
    task = Task(environment, agent, spec.episodes, max_steps, spec.seed, spec.evaluation)
    task.validate_compatibility()
    # Not in `validate_compatibility`, which stored and archived experiments must keep passing.
    if task.evaluation and (cause := task.algorithm.evaluation_error):
        message = f"the plug-in {agent.algorithm} cannot be evaluated: {cause}"
        raise SpecError(FieldError("evaluation", message))
    if environment.discount < 1 and "discounted_return" in task.algorithm.columns:
        message = f"the plug-in {agent.algorithm} has a column of its own named discounted_return"
        allowed = "1, until the plug-in renames that column"
        raise SpecError(FieldError("environment.discount", message, environment.discount, allowed))
    return Submission(spec, task, environment_spec)


def check_experiment_size(trials: int, episodes: int) -> None:
    max_trials = min(MAX_TRIALS, MAX_STORED_EPISODES // episodes)
    if trials > max_trials:
        message = (
            f"the limits are {MAX_TRIALS:,} trials and {MAX_STORED_EPISODES:,} trials × episodes"
        )
        raise SpecError(
            FieldError("trials", message, trials, f"≤ {max_trials} at {episodes} episodes")
        )
