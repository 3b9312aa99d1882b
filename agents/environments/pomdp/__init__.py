"""Cassandra's .POMDP format: `syntax` tokenizes, `parser` interprets, `environment` compiles."""

from agents.environments.pomdp.environment import Pomdp

__all__ = ["Pomdp"]
