"""Learning curves drawn with Matplotlib."""
