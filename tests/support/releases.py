"""Data that earlier commits wrote, and checks that it is intact."""

import gzip
import hashlib
import json
from itertools import batched
from pathlib import Path

from experiments.execution import jobs
from experiments.models import Experiment
from tests.support.api import run_queued_work

FIXTURES = Path(__file__).parents[1] / "experiments" / "upgrades" / "fixtures"
RELEASE = "0e0d58a"


def read_responses(commit):
    return json.loads(gzip.decompress((FIXTURES / commit / "responses.json.gz").read_bytes()))


def assert_exports_equal(user, experiment_id, expected_hashes):
    for query, expected_hash in expected_hashes.items():
        content = user.get(f"experiments/{experiment_id}/{query}").getvalue()
        assert hashlib.sha256(content).hexdigest() == expected_hash, (experiment_id, query)


def assert_trials_verify(user, experiment_ids, sample=3):
    experiments = Experiment.objects.filter(pk__in=experiment_ids).distinct("trial_set")
    request = jobs.VerifyRequest(sample=sample)
    verifications = []
    for batch in batched(experiments, jobs.MAX_ACTIVE_JOBS_PER_USER, strict=False):
        verifications += [
            jobs.request_verification(user.user, experiment, request) for experiment in batch
        ]
        run_queued_work()
    assert verifications
    for job in verifications:
        job.refresh_from_db()
        assert job.result == {"matches": True, "mismatched": []}, (job.experiment, job.error)


def assert_contains(actual, expected, path=()):
    """Assert that `actual` equals `expected`, except that its objects may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, (*path, key))
    else:
        assert actual == expected, path
