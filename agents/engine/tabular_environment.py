"""A Model in the layout that the trial loop reads."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from agents.environments.model import Flags, Floats, Indices, Model
from agents.learners.choice import padded
from agents.learners.marks import make_readonly, to_signed, to_unsigned, unlikely
from agents.learners.randomness import ACTION_BLOCK_SIZE, RandomStream
from agents.learners.vectors import copy_record, prefetch_element, select_where, slice_unchecked

PROBABILITY_SCALE = 2**53  # Probabilities are integer multiples of 2⁻⁵³.
# Larger outcome tables are evicted from the CPU cache by the learners' tables.
PREFETCH_THRESHOLD_BYTES = 2**17
INVALID_ACTION_STATE = 2**32 - 1  # The terminal pseudo-state that a masked action leads to.
TRANSITION_DTYPE = np.dtype(
    [
        ("reward", np.float64),
        ("row", np.uint64),  # The state's offset in `allowed`.
        # With a stochastic sensor, the emission index until it is sampled.
        ("observation", np.uint64),
        ("state", np.uint32),
        ("terminal", np.uint32),
    ]
)


class CategoricalDistributions:
    """Many distributions, each over a range of consecutive indices."""

    def __init__(self, offsets: Indices, probabilities: Floats) -> None:
        counts = np.diff(offsets)
        self.offsets = make_readonly(offsets.astype(np.uint32))
        # The running sum wraps around, but differences within one distribution stay exact.
        weights = np.rint(probabilities * PROBABILITY_SCALE).astype(np.uint64)
        cumulative_weights = np.cumsum(weights) - weights
        self.cumulative_weights = make_readonly(
            cumulative_weights - cumulative_weights[np.repeat(offsets[:-1], counts)]
        )
        self.search_depth = int(counts.max() - 1).bit_length()

    def sample_index(self, distribution: int, random: RandomStream) -> int:
        """Sample from `distribution` by a binary search with no branch on the draw."""
        index = to_signed(self.offsets[to_unsigned(distribution)])
        count = to_signed(self.offsets[to_unsigned(distribution + 1)]) - index
        if self.search_depth:
            draw = random.draw_word() >> 11
            span = 1 << self.search_depth
            while span > 1:
                span >>= 1
                half = count >> 1
                index = select_where(
                    self.cumulative_weights[to_unsigned(index + half)] <= draw, index + half, index
                )
                count -= half
        return index


class TabularEnvironment:
    """Read-only, so all trials share one. Each trial passes its own random stream.

    A method may be passed a true `use_fast_path` only if the attribute of that name is true.
    """

    def __init__(self, model: Model) -> None:
        self.n_actions, self.width = model.n_actions, padded(model.n_actions)
        self.last_action = self.n_actions - 1
        self.n_sensed, self.sensor_noise = model.n_sensed, float(model.sensor_noise)
        padding = [(0, 0), (0, self.width - self.n_actions)]
        self.allowed = make_readonly(np.pad(model.allowed, padding).ravel())

        self.transitions = CategoricalDistributions(
            model.outcome_offsets, model.outcome_probability
        )
        self.emissions = CategoricalDistributions(
            model.emission_offsets, model.emission_probability
        )
        self.starts = CategoricalDistributions(
            np.array([0, len(model.start_state)]), model.start_probability
        )
        self.emission_observations = make_readonly(model.emission_observation.astype(np.uint32))
        self.has_deterministic_sensor = not (self.emissions.search_depth or self.sensor_noise)
        self.use_fast_path = (
            self.has_deterministic_sensor
            and not self.transitions.search_depth
            and self.width == ACTION_BLOCK_SIZE
        )

        self.invalid_action_transition = make_readonly(
            np.array([(0, 0, 0, INVALID_ACTION_STATE, True)], TRANSITION_DTYPE)
        )
        self.initial_transitions = make_readonly(
            self._build_transitions(model, model.start_state, model.start_emission)
        )
        outcomes = self._build_transitions(model, model.outcome_state, model.outcome_emission)
        outcomes["reward"] = model.outcome_reward
        if not self.transitions.search_depth:  # No search is needed: lay them out like `allowed`.
            outcome_indices = np.pad(
                model.outcome_offsets[:-1].reshape(model.allowed.shape), padding
            )
            outcomes = outcomes.take(outcome_indices.ravel(), mode="clip")
            outcomes[~self.allowed] = self.invalid_action_transition
        self.outcomes = make_readonly(outcomes)
        self.use_prefetch = (
            not self.transitions.search_depth and outcomes.nbytes > PREFETCH_THRESHOLD_BYTES
        )

    def _build_transitions(self, model: Model, states: Indices, emissions: Indices) -> NDArray[Any]:
        records = np.zeros(len(states), TRANSITION_DTYPE)
        records["state"], records["terminal"] = states, model.terminal[states]
        records["row"] = records["state"] * np.uint64(self.width)
        if self.has_deterministic_sensor:
            emissions = model.emission_observation[model.emission_offsets[emissions]]
        records["observation"] = emissions
        return records

    def get_action_mask(self, transition: Any, use_fast_path: bool) -> Flags:
        """The mask is padded with False in memory, so that a whole block can always be loaded."""
        # Both equal n_actions, but the first shows the compiler that one block holds all actions.
        count = (self.last_action & ACTION_BLOCK_SIZE - 1) + 1 if use_fast_path else self.n_actions
        return slice_unchecked(self.allowed, transition["row"], count)

    def prefetch_outcomes(self, transition: Any) -> None:
        """Prefetch the outcomes of the next state while the learner loads its own row."""
        prefetch_element(self.outcomes, to_signed(transition["row"]))
        prefetch_element(self.outcomes, to_signed(transition["row"]) + ACTION_BLOCK_SIZE - 1)

    def reset_episode(self, transition: Any, random: RandomStream, use_fast_path: bool) -> None:
        """Overwrite `transition` with a sampled start state."""
        start_index = self.starts.sample_index(0, random) if self.starts.search_depth else 0
        copy_record(transition, self.initial_transitions[to_unsigned(start_index)])
        if not (use_fast_path or self.has_deterministic_sensor):
            self.sample_observation(transition, random)

    def apply_action(
        self, transition: Any, action: int, random: RandomStream, use_fast_path: bool
    ) -> None:
        """Overwrite `transition` with the outcome of `action`.

        Without a deterministic sensor, `sample_observation` must follow.
        """
        index = to_signed(transition["row"]) + action
        if not use_fast_path and self.transitions.search_depth:
            if unlikely(not self.allowed[to_unsigned(index)]):
                copy_record(transition, self.invalid_action_transition[0])
                return
            index = self.transitions.sample_index(
                to_signed(transition["state"]) * self.n_actions + action, random
            )
        outcome = self.outcomes[to_unsigned(index)]
        copy_record(transition, outcome)
        # A separate store can be read back sooner than the vector store above.
        transition["observation"] = outcome["observation"]

    def sample_observation(self, transition: Any, random: RandomStream) -> None:
        emission = self.emissions.sample_index(to_signed(transition["observation"]), random)
        observation = to_signed(self.emission_observations[to_unsigned(emission)])
        if self.sensor_noise > 0:
            is_noisy = random.uniform() < self.sensor_noise
            observation = select_where(is_noisy, random.below(self.n_sensed), observation)
        transition["observation"] = observation


_tabular_environment_cache: WeakKeyDictionary[Model, TabularEnvironment] = WeakKeyDictionary()


def get_tabular_environment(model: Model) -> TabularEnvironment:
    """Cached for the lifetime of `model`."""
    if model not in _tabular_environment_cache:
        _tabular_environment_cache[model] = TabularEnvironment(model)
    return _tabular_environment_cache[model]
