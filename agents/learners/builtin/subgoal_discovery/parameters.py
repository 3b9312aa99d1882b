"""Each ingredient can be switched off here, so an ablation is a study."""

from typing import Annotated, Literal

from pydantic import Field

from agents.learners.base import AgentParameters, Fraction
from agents.learners.builtin.hierarchical_complex_q import MAX_SUBAGENTS


class DiscoveryParameters(AgentParameters):
    algorithm: Literal["subgoal_discovery"] = "subgoal_discovery"
    gamma: float = Field(0.9, ge=0.1, le=1)
    """The discount, γ. Left out, it is the environment's `discount` where that is below 1."""
    phase_degrees: float = Field(60.0, ge=-360, le=360)
    """How far a value's phase turns with each step: β = exp(i·phase)."""
    max_subagents: int = Field(48, ge=1, le=MAX_SUBAGENTS)
    """When a route needs more subagents than are free, the least used routes are evicted."""
    walk_memory: int = Field(4096, ge=1, le=16384)
    """How many of a trajectory's last steps are kept to learn from."""
    exploration: Fraction = 0.75
    """The chance of leaving a route, at a random step, to look for a better one."""
    patience: int = Field(600, ge=0, le=10**9)
    """A route is explored for this many trajectories after it was trained."""
    turn_back: Fraction = 0.02
    """The chance that the exploration policy may undo its last move; 1 excludes no action."""
    rejoin_after: Annotated[float, Field(gt=0, le=1e6)] | None = 1.0
    """The median steps of exploration before a random subagent takes over; null for never."""
    cut_detours: bool = True
    """Whether steps that were undone, or did nothing, are cut from a trajectory before training."""
    recover: bool = True
    """Whether routes are also learned from where a subagent gets lost, not only from starts."""
    share: bool = True
    """Whether a new route ends in existing subagents where they already follow it."""
    trust: Annotated[int, Field(ge=1, le=10**6)] | None = 10
    """How many misses of a route's best result each match offsets; with null no route expires."""
    slack: int = Field(4, ge=0, le=10**6)
    """A subagent is lost once it has acted this many steps more than it was trained for."""
