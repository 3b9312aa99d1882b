"""Experiment search: filters, orderings, pagination, the leaderboard and exports."""
