"""The finite model that every kind of environment compiles to; the only one that learners use."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Model:
    """States, actions and observations are numbered from 0.

    Taking action a in state s draws one of the outcomes `outcome_offsets[s * n_actions + a]` up to
    the next offset. An outcome has a state, a reward and an emission: a distribution over
    observations, held the same way and shared among outcomes. Every distribution sums to 1 and
    holds no zero. Terminal states and actions that are not allowed have no outcomes; every other
    state that can be reached allows an action, and no start is terminal.
    """

    allowed: Flags  # [state, action]
    terminal: Flags  # [state]

    start_state: Indices
    start_probability: Floats
    start_emission: Indices

    outcome_offsets: Indices
    outcome_state: Indices
    outcome_probability: Floats
    outcome_reward: Floats
    outcome_emission: Indices

    emission_offsets: Indices
    emission_observation: Indices
    emission_probability: Floats

    # The label of each observation: a maze's wall pattern, or a name from a file.
    observation_labels: tuple[int | str, ...]
    action_labels: tuple[str, ...]
    state_labels: tuple[str, ...]

    # The first `n_sensed` observations are those of states; any others occur only at a start.
    n_sensed: int
    # The probability that a uniform draw from the sensed observations replaces the emitted one.
    sensor_noise: float = 0.0
    # The state that replaces starts in absorbing states: its one step pays 0 and ends the episode.
    absorbed_start_state: int | None = None

    @property
    def n_states(self) -> int:
        return self.allowed.shape[0]

    @property
    def n_actions(self) -> int:
        return self.allowed.shape[1]

    @property
    def n_observations(self) -> int:
        return len(self.observation_labels)

    @property
    def has_terminal(self) -> bool:
        """Without terminal states `max_steps` is an episode's normal end, not a truncation."""
        return bool(self.terminal.any())
