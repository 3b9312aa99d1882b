"""Caches responses in this process. Trials 0 … k of a trial set never change."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from pydantic import BaseModel

from experiments.models import Experiment

_MAX_CACHE_BYTES = 32 * 2**20
_BYTES_PER_OBJECT = 100


def _estimate_size(response: Any) -> int:
    match response:
        case np.ndarray():
            return _BYTES_PER_OBJECT + response.nbytes
        case BaseModel():
            return _estimate_size(vars(response))
        case dict():
            return sum(map(_estimate_size, response.values()), _BYTES_PER_OBJECT)
    return _BYTES_PER_OBJECT


response_cache: LRUCache = LRUCache(_MAX_CACHE_BYTES, getsizeof=_estimate_size)
_lock = threading.Lock()


def cache_by_trials[Q: BaseModel, A](
    compute: Callable[[Experiment, Q], A],
) -> Callable[[Experiment, Q], A]:
    """Cache a response that depends only on the trials. Callers must not mutate it."""

    def build_key(experiment: Experiment, params: Q) -> tuple:
        trials = (experiment.trial_set_id, experiment.trial_set.key, experiment.completed)
        return compute, trials, params.model_dump_json()

    return cached(response_cache, key=build_key, lock=_lock)(compute)
