"""Stored trials, and everything that is computed from them."""
