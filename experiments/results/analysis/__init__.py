"""Summaries, curves, comparisons and rankings of stored trials."""
