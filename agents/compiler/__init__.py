"""Compiles trials with Numba, and caches the kernels. No other package imports Numba."""
