"""The work queue: every statement on its tables. Importing it must not load Numba."""
