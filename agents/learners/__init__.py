"""The learners and their parameters. Nothing here imports Numba: `agents.run` compiles them."""

from agents.learners.base import AgentParameters, Learner, Setting, Step, table
from agents.learners.registry import Algorithm, get_algorithms, parse_agent

__all__ = [
    "AgentParameters",
    "Algorithm",
    "Learner",
    "Setting",
    "Step",
    "get_algorithms",
    "parse_agent",
    "table",
]
