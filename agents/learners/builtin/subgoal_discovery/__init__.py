"""A hierarchy of complex-valued subagents that derives its subgoals from its best trajectories."""

from agents.learners.builtin.subgoal_discovery.learner import SubgoalDiscovery

__all__ = ["SubgoalDiscovery"]
