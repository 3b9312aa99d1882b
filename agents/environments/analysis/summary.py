"""JSON-serializable descriptions of an environment: sizes, objective and reference values."""

import dataclasses
from typing import Any

import numpy as np

from agents.environments.analysis.aliasing import analyze_aliasing
from agents.environments.analysis.objective import get_objective
from agents.environments.analysis.planning import Planner
from agents.environments.analysis.random_policy import compute_random_value, evaluate_random_policy
from agents.environments.analysis.random_walk import (
    compute_random_walk_steps,
    is_random_walk_finite,
)
from agents.environments.arrays import sort_unique
from agents.environments.base import Environment
from agents.environments.graph import compute_optimal_steps, find_reachable_states
from agents.environments.maze.grid_world import GridWorld
from agents.environments.maze.layout import WALL


def analyse(environment: Environment, horizon: int | None = None) -> dict[str, Any]:
    """Sizes, objective and reference values. `horizon` is a `max_steps`, by default the task's.

    A statistic is None where it does not apply. `inexact` names those that exceeded their budget.
    """
    model, discount, objective = environment.model, environment.discount, get_objective(environment)
    horizon = horizon or objective.default_max_steps
    random_walk_steps = compute_random_walk_steps(model, planar=isinstance(environment, GridWorld))
    exact = {"random_walk_steps": random_walk_steps is not None or not is_random_walk_finite(model)}
    random_means = evaluate_random_policy(model, horizon, discount, objective.goal_reward)
    exact["random_within_horizon"] = None not in random_means.values()
    random_value = compute_random_value(model, discount) if discount < 1 else None
    exact["random_value"] = random_value is not None or discount == 1

    planner, has_goal = Planner(model), objective.primary_metric == "steps"
    steps = max_return = None
    if has_goal:
        (steps, exact["fully_observed_steps"]), is_optimal = planner.compute_min_steps()
        exact["aliasing"] = exact["fully_observed_steps"]
        bounds = {"steps": planner.compute_truncated_steps(horizon)}
    else:
        is_optimal, exact["aliasing"] = planner.find_optimal_actions(discount)
        bounds = {"return": planner.compute_max_return(horizon)}
        max_return, exact["fully_observed_return"] = bounds["return"]
    if discount < 1:
        bounds["discounted_return"] = planner.compute_max_return(horizon, discount)
    best_means = {name: bound.value if bound.exact else None for name, bound in bounds.items()}
    exact["fully_observed_within_horizon"] = None not in best_means.values()
    return {
        "states": model.n_states,
        "reachable_states": int(find_reachable_states(model).sum()),
        "actions": model.n_actions,
        "observations": model.n_sensed,
        "start_states": len(sort_unique(model.start_state)),
        "terminal_states": int(model.terminal.sum()),
        "min_reward": float(model.outcome_reward.min()),
        "max_reward": float(model.outcome_reward.max()),
        "has_goal": has_goal,
        "objective": describe_objective(environment),
        "optimal_steps": None if objective.goal_reward is None else compute_optimal_steps(model),
        "random_value": random_value,
        "random_walk_steps": random_walk_steps,
        "fully_observed_steps": steps,
        "fully_observed_return": max_return,
        "horizon": horizon,
        "random_within_horizon": random_means,
        "fully_observed_within_horizon": best_means,
        "aliasing": analyze_aliasing(model, is_optimal),
        "inexact": [name for name, is_exact in exact.items() if not is_exact],
    }


def describe_objective(environment: Environment) -> dict[str, Any]:
    return {"discount": environment.discount, **dataclasses.asdict(get_objective(environment))}


def describe_grid(environment: Environment) -> dict[str, Any] | None:
    """Describe the non-wall cells of a maze, with rows and columns numbered from 0."""
    if not isinstance(environment, GridWorld):
        return None
    model, grid = environment.model, environment.build_grid()
    starts = set(model.start_state.tolist())
    cells = zip(
        np.argwhere(grid != WALL).tolist(),
        environment.compute_observation_labels(grid).tolist(),
        model.terminal.tolist(),
        strict=True,
    )
    return {
        "rows": grid.shape[0],
        "columns": grid.shape[1],
        "cells": [
            {
                "state": state,
                "row": row,
                "column": column,
                "observation": observation,
                "start": state in starts,
                "goal": goal,
            }
            for state, ((row, column), observation, goal) in enumerate(cells)
        ],
    }
