"""Upper bounds on the size of an experiment."""

MAX_TRIALS = 100_000
MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000_000
MAX_STORED_EPISODES = 500_000_000
