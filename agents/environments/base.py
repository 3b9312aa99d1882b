"""The base class of environments: definition, digest and cached model."""

import threading
from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from cachetools import LRUCache, cached
from pydantic import Field

from agents.environments.limits import MAX_REWARD
from agents.environments.model import Model
from agents.validation import Strict, compute_content_hash

CACHE_BYTES = 96 * 2**20
LABEL_BYTES = 60  # A string's overhead and its slot in a tuple.

Probability = Annotated[float, Field(ge=0, le=1)]
Reward = Annotated[float, Field(ge=-MAX_REWARD, le=MAX_REWARD)]

# The digest omits an option that has this value, at which the option has no effect.
NEUTRAL_OPTIONS = {
    "discount": 1.0,
    "first_observation": False,
    "end_in_absorbing_states": False,
}
# These decide whether a definition is accepted. They change no model, so the digest omits them.
VALIDATION_OPTIONS = {"allow_unreachable_rewards"}


class Environment(Strict):
    kind: str
    discount: Probability = 1.0
    """The weight of each step's reward in `discounted_return`, relative to the step before."""

    def definition(self) -> dict[str, Any]:
        """Return the complete, canonical definition, which refers to no mutable name."""
        return self.model_dump(mode="json")

    @cached_property
    def digest(self) -> str:
        definition = self.model_dump(mode="json", exclude=VALIDATION_OPTIONS)
        for option, neutral_value in NEUTRAL_OPTIONS.items():
            if option in definition and definition[option] == neutral_value:
                del definition[option]
        return compute_content_hash(definition)

    @property
    def model(self) -> Model:
        """The compiled model. Equal environments share it, so treat its arrays as read-only."""
        return _get_cached_model(self)

    @abstractmethod
    def build_model(self) -> Model:
        """Build the model, bypassing the cache. Raises SpecError for an invalid definition."""

    def __hash__(self) -> int:
        return hash(self.digest)


def estimate_model_bytes(model: Model) -> int:
    array_bytes = sum(
        value.nbytes for value in vars(model).values() if isinstance(value, np.ndarray)
    )
    labels = model.state_labels + model.action_labels + tuple(map(str, model.observation_labels))
    return 4096 + array_bytes + LABEL_BYTES * len(labels) + len("".join(labels))


@cached(
    LRUCache(CACHE_BYTES, getsizeof=estimate_model_bytes),
    key=lambda environment: (environment.digest, *map(vars(environment).get, VALIDATION_OPTIONS)),
    lock=threading.Lock(),
)
def _get_cached_model(environment: Environment) -> Model:
    return environment.build_model()
