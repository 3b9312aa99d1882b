"""The agent parameters whose defaults depend on the environment."""

from typing import Any, NamedTuple, get_args

from agents.environments import Environment
from agents.environments.analysis.objective import Objective, get_objective
from agents.environments.limits import MAX_REWARD
from agents.errors import FieldError, SpecError
from agents.learners import AgentParameters
from agents.learners.base import MAX_REWARD_SCALE, Auto
from agents.validation import parse_model

# The greatest reward in the complex-valued paper's mazes, for which its temperature was chosen.
SCALED_MAX_REWARD = 100.0
ENVIRONMENT_DEPENDENT_PARAMETERS = ("gamma", "reward_offset", "reward_scale")


class RewardTransform(NamedTuple):
    """The learner sees (reward + offset) × scale."""

    offset: float
    scale: float

    def transform_reward(self, reward: float) -> float:
        return (reward + self.offset) * self.scale


def resolve_agent(agent: AgentParameters, environment: Environment) -> AgentParameters:
    """Return `agent` with a number for `gamma`, `reward_offset` and `reward_scale`.

    Raise SpecError, with fields relative to the agent, if `environment` allows no default.
    """
    objective = get_objective(environment)
    offset = _resolve_offset(agent, objective)
    transform = RewardTransform(offset, _resolve_scale(agent, objective.max_reward + offset))
    _check_range(transform, objective)
    resolved = {"reward_offset": transform.offset, "reward_scale": transform.scale}
    resolved = {name: value for name, value in resolved.items() if _is_applied(agent, name)}
    has_default_gamma = "gamma" in type(agent).model_fields.keys() - agent.model_fields_set
    if has_default_gamma and environment.discount < 1:
        return parse_model(type(agent), dict(agent) | resolved | {"gamma": environment.discount})
    return agent.model_copy(update=resolved)


def get_reward_transform(agent: AgentParameters) -> RewardTransform:
    """Return the transform of an `agent` that `resolve_agent` has returned."""
    offset, scale = _get_value(agent, "reward_offset", 0.0), _get_value(agent, "reward_scale", 1.0)
    return RewardTransform(offset or -0.0, scale)  # Adding −0.0 changes no bit, even of −0.0.


def _is_applied(agent: AgentParameters, name: str) -> bool:
    """A plug-in that declares a plain number of this `name` gives it a meaning of its own."""
    return Auto in get_args(type(agent).model_fields[name].annotation)


def _get_value(agent: AgentParameters, name: str, identity: float) -> Any:
    return getattr(agent, name) if _is_applied(agent, name) else identity


def _resolve_offset(agent: AgentParameters, objective: Objective) -> float:
    offset, min_offset = _get_value(agent, "reward_offset", 0.0), max(0.0, -objective.min_reward)
    if offset is None and min_offset and objective.can_end:
        message = (
            f"is required: {agent.algorithm} needs rewards of at least 0, but this environment "
            f"pays {objective.min_reward:g}. Its episodes can end, so an offset changes the task "
            "in favour of longer episodes, and none is applied by default"
        )
        allowed = f'"auto" or {min_offset:g} to accept that change, or another algorithm'
        raise SpecError(FieldError("reward_offset", message, None, allowed))
    return min_offset if offset in (None, "auto") else offset


def _resolve_scale(agent: AgentParameters, max_reward: float) -> float:
    scale = _get_value(agent, "reward_scale", 1.0)
    if scale != "auto":
        return scale
    return SCALED_MAX_REWARD / max_reward if max_reward > 0 else 1.0


def _check_range(transform: RewardTransform, objective: Objective) -> None:
    """The learners' tables stay finite only for rewards within the environments' own limit."""
    extreme = max(
        map(transform.transform_reward, (objective.min_reward, objective.max_reward)), key=abs
    )
    if transform.scale > MAX_REWARD_SCALE or abs(extreme) > MAX_REWARD:
        message = (
            f"is {transform.scale:g}, and with a reward_offset of {transform.offset:g} the learner "
            f"would see a reward of {extreme:g}"
        )
        allowed = f"at most {MAX_REWARD_SCALE:g}, giving rewards within ±{MAX_REWARD:g}"
        raise SpecError(FieldError("reward_scale", message, None, allowed))
