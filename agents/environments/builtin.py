"""The built-in environments, by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from agents.environments import classics


@dataclass(frozen=True)
class BuiltinEnvironment:
    description: str
    definition: dict[str, Any]


def _load_maze_definition(name: str, **options: Any) -> dict[str, Any]:
    layout = (
        files("agents.environments").joinpath("maze", "layouts", f"{name}.txt").read_text("utf-8")
    )
    return {"kind": "maze", "layout": layout.strip(), **options}


BUILTIN_ENVIRONMENTS: Mapping[str, BuiltinEnvironment] = {
    "ring-8": BuiltinEnvironment(
        "A small ring with two 8-step ways to the goal, whose look-alike cells need "
        "different moves.",
        _load_maze_definition("ring-8"),
    ),
    "aliased-25": BuiltinEnvironment(
        "Look-alike corridors with a 25-step shortest path. A stand-in for the first maze of "
        "the hierarchical complex-valued paper.",
        _load_maze_definition("aliased-25"),
    ),
    "aliased-38": BuiltinEnvironment(
        "Look-alike corridors with a 38-step shortest path. A stand-in for the second maze of "
        "the hierarchical complex-valued paper.",
        _load_maze_definition("aliased-38"),
    ),
    "sutton": BuiltinEnvironment(
        "Sutton's 6 × 9 grid world, with a 14-step shortest path.", _load_maze_definition("sutton")
    ),
    "aliased-chain": BuiltinEnvironment(
        "Six states in a row, three of which look alike and need different moves. Follows the "
        "description in the episode-based profit sharing paper.",
        classics.build_aliased_chain(),
    ),
    "cheese": BuiltinEnvironment(
        "McCallum's cheese maze: ten cells that show six wall patterns, and a random start.",
        _load_maze_definition("cheese", blocked_moves="stay", goal_reward=1.0),
    ),
    "t-maze": BuiltinEnvironment(
        "Bakker's T-maze: a cue at the start tells which way to turn, `length` steps later.",
        {"kind": "t_maze", "length": 10},
    ),
    "load-unload": BuiltinEnvironment(
        "A cart carries loads along a road of `length` cells, and cannot see whether it is full.",
        {"kind": "load_unload", "length": 5, "discount": 0.95},
    ),
    "4x3": BuiltinEnvironment(
        "Russell and Norvig's slippery 4 × 3 world, in which only the walls to the left and "
        "right are seen.",
        classics.build_four_by_three(),
    ),
    "tiger": BuiltinEnvironment(
        "Kaelbling, Littman and Cassandra's tiger problem: listen at a cost, then open a door.",
        {
            "kind": "pomdp",
            "text": classics.TIGER_POMDP_TEXT,
            "discount": 0.95,
            "end_in_absorbing_states": False,
        },
    ),
}
