"""Reject a definition whose episodes cannot collect the rewards that it declares."""

from typing import Annotated

import numpy as np
from pydantic import Field

from agents.environments.assembly import Outcomes
from agents.environments.graph import find_reachable_outcomes, find_reachable_states
from agents.environments.model import Model
from agents.errors import FieldError, SpecError

AllowUnreachableRewards = Annotated[
    bool,
    Field(
        description="Accept a definition in which no reward can be reached, or in which "
        "`terminal_states` removes a reward that is paid on leaving them."
    ),
]


def check_rewards_reachable(model: Model, declared: Outcomes, remedy: str) -> None:
    """`declared` includes the outcomes of terminal states, which `model` has dropped.

    `remedy` tells how to keep such an outcome's reward, and has a {} for its value.
    """
    reachable_rewards = model.outcome_reward[find_reachable_outcomes(model)]
    source_state = declared.pair // model.n_actions
    is_paid = (declared.weight > 0) & (declared.reward != 0)
    is_dropped = is_paid & (model.terminal & find_reachable_states(model))[source_state]
    is_dropped[is_dropped] = ~np.isin(declared.reward[is_dropped], reachable_rewards)
    if is_dropped.any():
        index = is_dropped.argmax()
        rewards = ", ".join(f"{reward:g}" for reward in np.unique(declared.reward[is_dropped])[:10])
        message = (
            f"state {model.state_labels[source_state[index]]!r} pays {declared.reward[index]:g} on "
            f"leaving it, but an episode ends on entering it, so that reward is never paid; "
            f"{remedy.format(rewards)}"
        )
        raise SpecError(FieldError("terminal_states", message))
    if is_paid.any() and not reachable_rewards.any():
        label = model.state_labels[source_state[is_paid.argmax()]]
        message = f"no reward can be reached: state {label!r} pays one, but no episode acts there"
        raise SpecError(FieldError("", message))
