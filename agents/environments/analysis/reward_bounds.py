"""The least and greatest rewards of a model, from which the range of every return follows."""

from typing import TypedDict

from agents.environments.graph import split_reachable_rewards
from agents.environments.model import Floats, Model


class RewardBounds(TypedDict):
    """Each is [minimum, maximum] over the reachable outcomes, or None where there is none."""

    nonterminal: list[float] | None
    terminal: list[float] | None


def get_reward_bounds(model: Model) -> RewardBounds:
    step_rewards, final_rewards = split_reachable_rewards(model)
    return RewardBounds(
        nonterminal=_get_extremes(step_rewards), terminal=_get_extremes(final_rewards)
    )


def _get_extremes(rewards: Floats) -> list[float] | None:
    return [float(rewards.min()), float(rewards.max())] if len(rewards) else None
