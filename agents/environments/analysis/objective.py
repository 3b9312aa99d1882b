"""The objective of an environment, from which success, targets and rankings derive."""

import math
import threading
from dataclasses import dataclass
from typing import Literal

from cachetools import LRUCache, cached

from agents.environments.analysis.random_walk import is_random_walk_finite
from agents.environments.base import Environment
from agents.environments.graph import (
    find_reachable_outcomes,
    get_source_states,
    split_reachable_rewards,
)
from agents.environments.limits import MAX_HORIZON
from agents.environments.maze.grid_world import GridWorld
from agents.environments.model import Floats

EPISODIC_MAX_STEPS = 50_000
UNDISCOUNTED_HORIZON = 1_000
TAIL_WEIGHT = 1e-4  # The share of the discounted weights that lies beyond the default horizon.

PrimaryMetric = Literal["steps", "return", "discounted_return"]


@dataclass(frozen=True)
class Objective:
    """All fields describe reachable outcomes only."""

    primary_metric: PrimaryMetric
    goal_reward: float | None  # The reward of a successful last step; None if there is no goal.
    can_end: bool
    min_reward: float
    max_reward: float
    default_max_steps: int


@cached(LRUCache(1000), key=lambda environment: environment.digest, lock=threading.Lock())
def get_objective(environment: Environment) -> Objective:
    model = environment.model
    is_reachable = find_reachable_outcomes(model)
    rewards = model.outcome_reward[is_reachable]
    step_rewards, final_rewards = split_reachable_rewards(model)

    if isinstance(environment, GridWorld):  # The layout declares its goals.
        goal_reward: float | None = environment.goal_reward
    else:
        # An episode that starts in an absorbing state ends with 0 and has achieved nothing.
        is_goal_candidate = is_reachable & model.terminal[model.outcome_state]
        is_goal_candidate &= get_source_states(model) != model.absorbed_start_state
        goal_reward = _find_goal_reward(model.outcome_reward[is_goal_candidate], step_rewards)
        if goal_reward is not None and goal_reward < final_rewards.max():
            goal_reward = None

    primary_metric: PrimaryMetric = "discounted_return" if environment.discount < 1 else "return"
    if goal_reward is not None and _is_shortest_path_task(goal_reward, final_rewards, step_rewards):
        primary_metric = "steps"
    return Objective(
        primary_metric=primary_metric,
        goal_reward=goal_reward,
        can_end=len(final_rewards) > 0,
        min_reward=float(rewards.min()),
        max_reward=float(rewards.max()),
        default_max_steps=_get_default_max_steps(environment),
    )


def compute_horizon(discount: float) -> int:
    """The least H with discount**H <= TAIL_WEIGHT, or UNDISCOUNTED_HORIZON if discount is 1."""
    if discount == 1:
        return UNDISCOUNTED_HORIZON
    if discount <= TAIL_WEIGHT:
        return 1
    # Rounding keeps the logarithms' error from adding a step where the quotient is an integer.
    return min(math.ceil(round(math.log(TAIL_WEIGHT) / math.log(discount), 9)), MAX_HORIZON)


def _get_default_max_steps(environment: Environment) -> int:
    if is_random_walk_finite(environment.model):
        return EPISODIC_MAX_STEPS
    return compute_horizon(environment.discount)


def _find_goal_reward(final_rewards: Floats, step_rewards: Floats) -> float | None:
    """The greatest final reward, unless the rewards mark that ending as a failure or as neutral."""
    if not len(final_rewards) or not (final_rewards.any() or step_rewards.any()):
        return None
    best_reward = float(final_rewards.max())
    if best_reward <= 0:  # It must cost no more than continuing does.
        is_goal = (step_rewards <= best_reward).all()
    else:  # It must be distinct from the reward per step of a survival task.
        is_goal = (step_rewards < best_reward).all() or (
            (step_rewards != best_reward).all() and (step_rewards <= 0).any()
        )
    return best_reward if is_goal else None


def _is_shortest_path_task(goal_reward: float, final_rewards: Floats, step_rewards: Floats) -> bool:
    """Whether every ending pays `goal_reward`, and every other step one amount of at most 0."""
    return bool(
        (final_rewards == goal_reward).all()
        and (step_rewards == step_rewards[:1]).all()
        and (step_rewards <= min(goal_reward, 0)).all()
    )
