"""Runs trials, compiled or in plain Python. Use it through `agents.run`."""
