"""Environments. Every kind is defined in JSON and compiles to a finite Model."""

from agents.environments.analysis.objective import Objective, get_objective
from agents.environments.analysis.summary import analyse, describe_grid
from agents.environments.base import Environment
from agents.environments.builtin import BUILTIN_ENVIRONMENTS, BuiltinEnvironment
from agents.environments.catalog import ENVIRONMENT_KINDS, resolve
from agents.environments.files import parse_environment_file
from agents.environments.graph import compute_optimal_steps
from agents.environments.history import augment_with_history
from agents.environments.maze.generator import GeneratedMaze
from agents.environments.maze.grid_world import Maze
from agents.environments.model import Model
from agents.environments.pomdp import Pomdp
from agents.environments.table import Table

__all__ = [
    "BUILTIN_ENVIRONMENTS",
    "ENVIRONMENT_KINDS",
    "BuiltinEnvironment",
    "Environment",
    "GeneratedMaze",
    "Maze",
    "Model",
    "Objective",
    "Pomdp",
    "Table",
    "analyse",
    "augment_with_history",
    "compute_optimal_steps",
    "describe_grid",
    "get_objective",
    "parse_environment_file",
    "resolve",
]
