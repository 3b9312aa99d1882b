"""Keeps experiments running while faults are injected, and then checks their results."""

import hashlib
import random
import time
from collections import defaultdict
from contextlib import suppress

import httpx
import redis

from tests.support.lab import wait_until

SPECS = [
    {
        "environment": {"name": name, **options},
        "agent": {"algorithm": algorithm},
        "trials": trials,
        "episodes": 300,
        "reuse": False,
    }
    for name, options, algorithm, trials in [
        ("aliased-25", {}, "complex_q", 200),
        ("aliased-38", {"slip": 0.05}, "hierarchical_complex_q", 50),
        ("aliased-chain", {}, "profit_sharing", 100),
    ]
]


class FaultInjector:
    def __init__(self, lab, seed):
        self.lab = lab
        self.rng = random.Random(seed)
        self.expected_results = [self._get_result(lab.run_experiment(spec)) for spec in SPECS]
        self.spec_index_by_id = {}
        self.recovery_seconds = defaultdict(list)

    def submit_experiment(self):
        spec_index = len(self.spec_index_by_id) % len(SPECS)
        self.spec_index_by_id[self.lab.submit_experiment(SPECS[spec_index])["id"]] = spec_index

    def refill_queue(self):
        """Ensure that two experiments have trials that are not yet dispatched."""
        [(pending_count,)] = self.lab.execute_sql(
            "SELECT count(*) FROM experiments_experiment e"
            " JOIN experiments_trialset s ON s.id = e.trial_set_id WHERE dispatched_count < trials"
        )
        for _ in range(2 - pending_count):
            self.submit_experiment()

    def inject_fault(self, fault):
        self.refill_queue()
        time.sleep(self.rng.uniform(0, 0.3))
        fault(self)
        fault_ended_at = time.monotonic()
        wait_until(self._are_servers_ready, description=f"the servers after {fault.__name__}")
        self.refill_queue()
        initial_count = self._count_stored_trials()
        wait_until(
            lambda: self._count_stored_trials() > initial_count,
            description=f"work after {fault.__name__}",
        )
        self.recovery_seconds[fault.__name__].append(time.monotonic() - fault_ended_at)

    def check_results(self):
        for experiment_id, spec_index in self.spec_index_by_id.items():
            experiment = self.lab.wait_for_experiment(experiment_id)
            assert experiment["status"] == "succeeded", experiment["error"]
            assert self._get_result(experiment) == self.expected_results[spec_index]
        spec_indices = [*range(len(SPECS)), *self.spec_index_by_id.values()]
        assert self._count_stored_trials() == sum(
            SPECS[spec_index]["trials"] for spec_index in spec_indices
        )
        assert self.lab.execute_sql("SELECT * FROM experiments_batch") == []

    def format_report(self):
        lines = [
            f"{name:32}{len(seconds):4} times, work moved again within {max(seconds):4.1f} s"
            for name, seconds in sorted(self.recovery_seconds.items())
        ]
        return "\n".join(
            [*lines, f"{len(self.spec_index_by_id)} experiments, none lost or changed"]
        )

    def _get_result(self, experiment):
        export = self.lab.http.get(f"experiments/{experiment['id']}/export.csv").raise_for_status()
        return hashlib.sha256(export.content).hexdigest(), experiment["summary"]

    def _count_stored_trials(self):
        return self.lab.execute_sql("SELECT count(*) FROM experiments_trial")[0][0]

    def _are_servers_ready(self):
        with (
            suppress(httpx.TransportError, redis.RedisError),
            redis.Redis.from_url(self.lab.redis_url) as client,
        ):
            return client.ping() and self.lab.get_health().is_success
