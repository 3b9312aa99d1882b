"""Classic benchmark tasks other than plain mazes, written from their published descriptions."""

from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field

from agents.environments.base import Environment, Reward
from agents.environments.maze.grid_world import MOVES
from agents.environments.model import Model
from agents.environments.table import Table

Definition = dict[str, Any]

CARDINAL_ACTIONS = list(MOVES)[:4]
MAX_LENGTH = 10_000

TIGER_POMDP_TEXT = """\
states: tiger-left tiger-right
actions: listen open-left open-right
observations: hear-left hear-right

# Opening a door hides the tiger anew, and what is heard then means nothing.
T: * uniform
O: * uniform
R: * : * : * : * 10
R: open-left : tiger-left : * : * -100
R: open-right : tiger-right : * : * -100

T: listen identity
O: listen : tiger-left 0.85 0.15
O: listen : tiger-right 0.15 0.85
R: listen : * : * : * -1
"""


class TMaze(Environment):
    """A corridor whose first cell shows which way to turn at its end."""

    kind: Literal["t_maze"] = "t_maze"
    length: Annotated[int, Field(ge=1, le=MAX_LENGTH)] = 10
    """The steps from the start to the junction."""
    goal_reward: Reward = 4.0
    """The reward for the turn that the cue asked for."""
    wrong_reward: Reward = -0.1
    """The reward for the other turn, which also ends the episode."""
    blocked_reward: Reward = -0.1
    """The reward for a move into a wall."""

    def build_model(self) -> Model:
        cells = list(product(["up", "down"], range(self.length + 1)))
        observations = {f"cue {cue}, cell {x}": self._get_observation(cue, x) for cue, x in cells}
        transitions = [
            _build_transition(f"cue {cue}, cell {x}", action, *self._get_outcome(cue, x, action))
            for cue, x in cells
            for action in CARDINAL_ACTIONS
        ]
        return Table.model_validate(
            _build_table_definition(
                observations | {"goal": "end", "wrong arm": "end"}, CARDINAL_ACTIONS, transitions
            )
            | {
                "start": ["cue up, cell 0", "cue down, cell 0"],
                "terminal_states": ["goal", "wrong arm"],
            }
        ).build_model()

    def _get_observation(self, cue: str, x: int) -> str:
        return f"cue-{cue}" if x == 0 else "junction" if x == self.length else "corridor"

    def _get_outcome(self, cue: str, x: int, action: str) -> tuple[str, float]:
        if x == self.length and action in ("up", "down"):
            return ("goal", self.goal_reward) if action == cue else ("wrong arm", self.wrong_reward)
        next_position = min(max(x + MOVES[action][1], 0), self.length)
        return f"cue {cue}, cell {next_position}", self.blocked_reward if next_position == x else 0


class LoadUnload(Environment):
    """A cart is loaded at the left end of a road, and earns 1 for unloading at the right."""

    kind: Literal["load_unload"] = "load_unload"
    length: Annotated[int, Field(ge=2, le=MAX_LENGTH)] = 5
    """The cells of the road, both ends included."""

    def build_model(self) -> Model:
        end = self.length - 1
        carts = [("full", x) for x in range(end)] + [("empty", x) for x in range(1, end + 1)]
        observations = {
            f"{load}, cell {x}": {0: "load", end: "unload"}.get(x, "road") for load, x in carts
        }
        transitions = []
        for (load, x), action in product(carts, ["right", "left"]):
            next_position = min(max(x + MOVES[action][1], 0), end)
            next_load = {0: "full", end: "empty"}.get(next_position, load)
            reward = float(load == "full" and next_position == end)
            transitions.append(
                _build_transition(
                    f"{load}, cell {x}", action, f"{next_load}, cell {next_position}", reward
                )
            )
        table = _build_table_definition(observations, ["right", "left"], transitions)
        return Table.model_validate(table | {"start": ["full, cell 0"]}).build_model()


def build_four_by_three() -> Definition:
    """Cells are named (column, row) from the bottom left, as in Russell and Norvig."""
    cells = [(x, y) for y in (1, 2, 3) for x in (1, 2, 3, 4) if (x, y) != (2, 2)]
    exits = {(4, 3): 1.0, (4, 2): -1.0}
    nonterminal_cells = [cell for cell in cells if cell not in exits]
    observations = {
        str((x, y)): ["both", "left", "right", "neither"][
            ((x + 1, y) in cells) + 2 * ((x - 1, y) in cells)
        ]
        for x, y in nonterminal_cells
    } | {"(4, 3)": "good", "(4, 2)": "bad"}
    transitions = []
    for (x, y), (heading, action) in product(nonterminal_cells, enumerate(CARDINAL_ACTIONS)):
        for turn, probability in [(0, 0.8), (1, 0.1), (-1, 0.1)]:
            row_step, column_step = MOVES[CARDINAL_ACTIONS[(heading + turn) % 4]]
            next_position = (
                (x + column_step, y - row_step)
                if (x + column_step, y - row_step) in cells
                else (x, y)
            )
            transitions.append(
                _build_transition(
                    str((x, y)),
                    action,
                    str(next_position),
                    exits.get(next_position, -0.04),
                    probability,
                )
            )
    return _build_table_definition(observations, CARDINAL_ACTIONS, transitions) | {
        "start": list(map(str, nonterminal_cells)),
        "terminal_states": list(map(str, exits)),
    }


def build_aliased_chain() -> Definition:
    required_actions = ["right", "right", "down", "right", "up", "right"]
    observations = ["alike", "second", "alike", "fourth", "alike", "sixth", "goal"]
    goal = len(required_actions)
    transitions = [
        _build_transition(state, action, state + 1, 10 if state + 1 == goal else 0)
        if action == required_action
        else _build_transition(state, action, state, 0)
        for state, required_action in enumerate(required_actions)
        for action in CARDINAL_ACTIONS
    ]
    table = _build_table_definition(
        {str(state): observation for state, observation in enumerate(observations)},
        CARDINAL_ACTIONS,
        transitions,
    )
    return table | {"start": [0], "terminal_states": [goal]}


def _build_table_definition(
    observations: dict[str, str], actions: list[str], transitions: list[Definition]
) -> Definition:
    """`observations` maps each state to its observation."""
    return {
        "kind": "table",
        "states": list(observations),
        "actions": actions,
        "observations": list(dict.fromkeys(observations.values())),
        "transitions": transitions,
        "emissions": [
            {"state": state, "observation": observation}
            for state, observation in observations.items()
        ],
    }


def _build_transition(
    state: int | str, action: str, next_state: int | str, reward: float, probability: float = 1.0
) -> Definition:
    return {
        "state": state,
        "action": action,
        "next": next_state,
        "probability": probability,
        "reward": reward,
    }
