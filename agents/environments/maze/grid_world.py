"""Grid mazes: their options, and how a layout becomes a model."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from agents.environments.arrays import Integers
from agents.environments.assembly import Emissions, Outcomes, Starts, assemble_model
from agents.environments.base import Environment, Probability, Reward
from agents.environments.limits import MAX_CELLS, MAX_OUTCOMES, check_size
from agents.environments.maze.layout import (
    FLOOR,
    GOAL,
    OBSTACLES,
    START,
    WALL,
    format_cell_positions,
    merge_symbol_kinds,
    normalize_layout,
)
from agents.environments.model import Flags, Model
from agents.errors import FieldError, SpecError

MOVES = {
    "up": (-1, 0),
    "right": (0, 1),
    "down": (1, 0),
    "left": (0, -1),
    "up-right": (-1, 1),
    "down-right": (1, 1),
    "down-left": (1, -1),
    "up-left": (-1, -1),
}
CLOCKWISE = [0, 4, 1, 5, 2, 6, 3, 7]
BLOCKED = -1


class GridWorld(Environment):
    """The options of every maze. Its states are the cells that are not wall, in reading order."""

    sensor: Literal["walls4", "walls8", "position"] = "walls4"
    """What the agent sees: the walls on four sides, all eight neighbours, or where it is."""
    blocked_moves: Literal["masked", "stay"] = "masked"
    """Whether a move into a wall cannot be chosen, or wastes a step."""
    moves: Literal[4, 8] = 4
    """With 8 the agent also moves diagonally, and may cut corners."""
    wrap: bool = False
    """Whether opposite edges of the grid meet. Otherwise all outside it is wall."""
    goal_reward: Reward = 100.0
    """The reward for the step that reaches a goal."""
    step_reward: Reward = 0.0
    """The reward for every other step."""
    slip: Probability = 0.0
    """The chance that a uniformly drawn allowed move replaces the chosen one."""
    sensor_noise: Probability = 0.0
    """The chance that a uniformly drawn observation replaces the true one."""

    @abstractmethod
    def rows(self) -> list[str]:
        """The layout, in the symbols # . S G, and O Q T F for kinds of obstacle and food."""

    def build_grid(self) -> NDArray[np.str_]:
        """The layout in the symbols # . S G alone."""
        return _to_grid([merge_symbol_kinds(row) for row in self.rows()])

    def build_model(self) -> Model:
        grid = self.build_grid()
        symbols = grid[grid != WALL]
        states = format_cell_positions(grid != WALL)
        goal = symbols == GOAL
        starts = np.flatnonzero(symbols == (START if START in symbols else FLOOR))
        neighbors = _find_neighbors(grid != WALL, self.wrap)
        _check_connected(neighbors[:, : self.moves], starts, goal, states)
        labels, observation = np.unique(self.compute_observation_labels(grid), return_inverse=True)
        return assemble_model(
            Starts(starts, np.ones(len(starts)), observation[starts]),
            self._build_outcomes(neighbors[:, : self.moves], goal, observation),
            Emissions.create_identity(len(labels)),
            terminal=goal,
            states=states,
            actions=list(MOVES)[: self.moves],
            observations=labels.tolist(),
            sensor_noise=self.sensor_noise,
        )

    def compute_observation_labels(self, grid: NDArray[np.str_]) -> NDArray[Any]:
        """Return the observation label of each state."""
        floor = grid != WALL
        if self.sensor == "position":
            return np.arange(floor.sum())
        symbols = _to_grid([row.replace(START, FLOOR) for row in self.rows()])
        adjacent = _get_adjacent_values(symbols, floor, self.wrap, WALL)
        if self.sensor == "walls8":
            return np.ascontiguousarray(adjacent[:, CLOCKWISE]).view("U8").ravel()
        is_blocked = np.isin(adjacent[:, :4], [WALL, *OBSTACLES])
        if np.isin(symbols, [*OBSTACLES]).any():
            return (
                np.ascontiguousarray(np.where(is_blocked, adjacent[:, :4], FLOOR))
                .view("U4")
                .ravel()
            )
        return is_blocked @ (1 << np.arange(4))

    def _build_outcomes(self, neighbors: Integers, goal: Flags, observation: Integers) -> Outcomes:
        blocked = neighbors == BLOCKED
        destination = np.where(blocked, np.arange(len(neighbors))[:, None], neighbors)
        allowed = ~blocked | (self.blocked_moves == "stay")
        action_counts = allowed.sum(axis=1)
        if self.slip:
            check_size(int((action_counts**2).sum()), MAX_OUTCOMES, "outcomes", "slip")
            state, action, executed_action = np.nonzero(allowed[:, :, None] & allowed[:, None, :])
        else:
            state, action = np.nonzero(allowed)
            executed_action = action
        next_state = destination[state, executed_action]
        return Outcomes(
            pair=state * self.moves + action,
            state=next_state,
            weight=self.slip / action_counts[state] + (1 - self.slip) * (executed_action == action),
            reward=np.where(goal[next_state], self.goal_reward, self.step_reward),
            emission=observation[next_state],
        )


class Maze(GridWorld):
    """A maze drawn as text."""

    kind: Literal["maze"] = "maze"
    layout: str | Annotated[list[str], Field(max_length=MAX_CELLS, fail_fast=True)]
    """Text or a list of rows: # wall, . floor, S start, G goal. With no S, any floor is a start."""

    _normalize_layout = field_validator("layout")(normalize_layout)

    def rows(self) -> list[str]:
        return str(self.layout).split("\n")


def _to_grid(rows: list[str]) -> NDArray[np.str_]:
    return np.array(rows).view("U1").reshape(len(rows), -1)


def _find_neighbors(floor: Flags, wrap: bool) -> Integers:
    """Return the adjacent state, or BLOCKED, by [state, move]."""
    states = np.where(floor, floor.cumsum().reshape(floor.shape) - 1, BLOCKED)
    return _get_adjacent_values(states, floor, wrap, BLOCKED)


def _get_adjacent_values(
    values: NDArray[Any], floor: Flags, wrap: bool, outside_value: int | str
) -> NDArray[Any]:
    """Return the adjacent element of the grid `values`, by [state, move]."""
    padded = np.pad(values, 1, "wrap") if wrap else np.pad(values, 1, constant_values=outside_value)
    height, width = floor.shape
    return np.column_stack(
        [padded[1 + dy :, 1 + dx :][:height, :width][floor] for dy, dx in MOVES.values()]
    )


def _check_connected(neighbors: Integers, starts: Integers, goal: Flags, labels: list[str]) -> None:
    from scipy.sparse import csgraph, csr_array

    # Every move is reversible, so a cell reaches exactly its connected component.
    is_open = neighbors != BLOCKED
    offsets = np.concatenate([[0], is_open.sum(axis=1).cumsum()])
    graph = csr_array((np.ones(offsets[-1]), neighbors[is_open], offsets), shape=(len(labels),) * 2)
    _, region = csgraph.connected_components(graph, directed=False)
    goals = np.flatnonzero(goal)
    if len(unreachable_goals := goals[~np.isin(region[goals], region[starts])]):
        message = f"{labels[unreachable_goals[0]]}: this goal is unreachable from the start"
        raise SpecError(FieldError("layout", message))
    if len(isolated_starts := starts[~np.isin(region[starts], region[goals])]):
        label = labels[isolated_starts[0]]
        message = f"{label}: an episode can start here, but every goal is unreachable"
        raise SpecError(FieldError("layout", message))
