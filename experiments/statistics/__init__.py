"""Statistics across trials, on plain arrays whose last axis is the trial.

An undefined value, such as the interval of one trial, is NaN.
"""
