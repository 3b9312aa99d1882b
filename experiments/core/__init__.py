"""Errors, limits, base schemas and other code that every layer uses."""
