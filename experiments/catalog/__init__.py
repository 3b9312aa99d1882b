"""Algorithms and environments by name, including saved environments."""
