"""The built-in learners, one in each file."""
