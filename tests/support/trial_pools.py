"""Real trials' first and final results, for resampling.

`python -m tests.support.trial_pools [NAME ...]` recomputes the stored pools, in about 5 minutes.
"""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agents.run import run_trials
from tests.support.learners import make_task

POOLS_PATH = Path(__file__).with_suffix(".npz")
HIERARCHY = "hierarchical_complex_q"
SUTTON = {"name": "sutton", "goal_reward": 10, "blocked_moves": "stay", "sensor": "position"}
SUBGOALS = [[observation] for observation in (5, 5, 5, 5, 6, 2, 10, 10, 3, 5, 5, 5, 5, 9, 3, 9)]
SEQUENCES = [
    *([5, 5, 5, 5], [5, 5, 5, 6], [10, 9, 5, 2], [10, 10, 10, 10], [10, 3, 5, 5]),
    *([5, 5, 5, 5], [5, 9, 10, 12], [5, 3, 10, 6], [5, 9, 10, 12]),
]
SERIES = {"steps": "steps", "return": "returns", "discounted_return": "discounted_returns"}


class PoolSpec(NamedTuple):
    trials: int
    environment: str | dict
    algorithm: str
    episodes: int
    agent: dict = {}
    metric: str = "steps"
    max_steps: int = 50_000

    def create_task(self):
        return make_task(
            self.environment, self.algorithm, self.episodes, self.max_steps, **self.agent
        )

    def compute_pool(self, trial_count):
        """Return the rows (first episode, mean of the last tenth) over the first trials."""
        results = run_trials(self.create_task(), range(trial_count))
        series = np.array([getattr(result, SERIES[self.metric]) for result in results])
        return np.array([series[:, 0], series[:, -self.episodes // 10 :].mean(axis=1)])


POOL_SPECS = {
    # The papers' experiments.
    "ring": PoolSpec(6000, "ring-8", "complex_q", 500, {"phase_degrees": 30, "traces": 2}),
    "flat": PoolSpec(1000, "aliased-25", "complex_q", 4000),
    "fixed": PoolSpec(1000, "aliased-25", HIERARCHY, 4000, {"grow_every": None}),
    "growing": PoolSpec(4000, "aliased-25", HIERARCHY, 4000, {"grow_every": 50}),
    "growing-38": PoolSpec(160, "aliased-38", HIERARCHY, 8000, {"grow_every": 200}),
    "subgoals": PoolSpec(1000, "aliased-38", HIERARCHY, 8000, {"subgoals": SUBGOALS}),
    "sequences": PoolSpec(400, "aliased-38", HIERARCHY, 8000, {"subgoals": SEQUENCES}),
    "chain-eps": PoolSpec(2000, "aliased-chain", "episode_profit_sharing", 1000),
    "chain-sharing": PoolSpec(3000, "aliased-chain", "profit_sharing", 1000),
    "sutton-eps": PoolSpec(2000, SUTTON, "episode_profit_sharing", 1000),
    "sutton-sharing": PoolSpec(2000, SUTTON, "profit_sharing", 1000),
    # Other learners, tasks and metrics.
    "chain-return": PoolSpec(3000, "aliased-chain", "profit_sharing", 1000, metric="return"),
    "ring-q": PoolSpec(1500, "ring-8", "q_learning", 300, max_steps=5000),
    "t-maze-q": PoolSpec(1000, "t-maze", "q_learning", 300, metric="return", max_steps=500),
    "tiger-q": PoolSpec(1000, "tiger", "q_learning", 300, {"history": 2}, "discounted_return", 180),
    "tiger-complex": PoolSpec(1000, "tiger", "complex_q", 300, {}, "discounted_return", 180),
    "load-complex": PoolSpec(1000, "load-unload", "complex_q", 300, {}, "discounted_return", 180),
}


@cache
def load_pools():
    with np.load(POOLS_PATH) as stored:
        return dict(stored)


if __name__ == "__main__":
    pools = load_pools() | {
        name: POOL_SPECS[name].compute_pool(POOL_SPECS[name].trials)
        for name in sys.argv[1:] or POOL_SPECS
    }
    np.savez_compressed(POOLS_PATH, **pools)
