"""Immutable environment definitions, keyed by digest."""

import json
from collections.abc import Sequence
from functools import lru_cache

from agents.environments import Environment, resolve
from experiments.core import disk_space
from experiments.models import StoredEnvironment


def store_environments(environments: Sequence[Environment]) -> None:
    disk_space.require_disk_space()  # Every submission, upload and import passes here.
    by_digest = {environment.digest: environment for environment in environments}
    stored_digests = StoredEnvironment.objects.filter(pk__in=by_digest).values_list("pk", flat=True)
    StoredEnvironment.objects.bulk_create(
        [
            StoredEnvironment(digest, json.dumps(by_digest[digest].definition()))
            for digest in sorted(by_digest.keys() - set(stored_digests))
        ],
        ignore_conflicts=True,
    )


@lru_cache(maxsize=8)
def load_stored_environment(digest: str) -> Environment:
    return resolve(StoredEnvironment.objects.get(pk=digest).definition)
