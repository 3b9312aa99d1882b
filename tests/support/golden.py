"""A digest of a few trials of each learner. Run as a module, it prints those that are named."""

import hashlib
import json
import sys

from agents.learners import get_algorithms
from agents.run import run_trials
from agents.task import Evaluation
from tests.support.learners import hash_result, make_task

NOISY_ENVIRONMENT = {"name": "aliased-25", "moves": 8, "slip": 0.1, "sensor_noise": 0.02}
VARIANTS = {
    "complex_q": [{"traces": 11, "phase_degrees": -40}],
    "hierarchical_complex_q": [
        {"grow_every": 3, "grow_threshold": 10, "subgoal_epsilon": 0.1},
        {"subgoals": [[10, 10], [5], [10, 9, 5]]},
    ],
    "q_learning": [{"exploration": "boltzmann", "final_temperature": 0.1}, {"final_epsilon": 0}],
    "sarsa_lambda": [{"exploration": "boltzmann", "trace_decay": 0.3}],
    "hq_learning": [{"subagents": 3, "greedy_probability": 0.3, "temperature": 2}],
    "profit_sharing": [{"initial_weight": 0.01, "decay": 0.7}],
}


def compute_fingerprint(name):
    """Return the learner's revision and the digest of its results."""
    evaluation = Evaluation(every=40, episodes=2)
    tasks = [
        make_task("ring-8", name, 200),
        make_task("aliased-chain", name, 200, history=2, reward_scale=1),
    ]
    tasks += [
        make_task(environment, name, 120, 3000, 7, evaluation, **agent)
        for environment in ("aliased-25", NOISY_ENVIRONMENT)
        for agent in [{}, *VARIANTS.get(name, [])]
    ]
    digests = [hash_result(result) for task in tasks for result in run_trials(task, range(3))]
    return [
        get_algorithms()[name].revision,
        hashlib.sha256("".join(digests).encode()).hexdigest()[:16],
    ]


if __name__ == "__main__":
    print(
        json.dumps(
            {name: compute_fingerprint(name) for name in sys.argv[1:] or get_algorithms()}, indent=2
        )
    )
