"""Upgrades the data that an earlier release stored."""
