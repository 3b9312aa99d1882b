"""Ending episodes in absorbing zero-reward states, which changes no policy's return."""

import numpy as np

from agents.environments.assembly import Outcomes, Starts
from agents.environments.graph import compute_distances
from agents.environments.model import Flags


def find_absorbing_states(
    starts: Starts, outcomes: Outcomes, terminal: Flags, n_actions: int
) -> Flags:
    """The reachable states that lead neither to a non-zero reward nor to a `terminal` state."""
    source_state = outcomes.pair // n_actions
    is_possible = ~terminal[source_state]
    source_state, successor = source_state[is_possible], outcomes.state[is_possible]
    is_relevant = terminal.copy()
    is_relevant[source_state[outcomes.reward[is_possible] != 0]] = True
    if not is_relevant.any():  # With no reward at all, there would be no episode left.
        return is_relevant
    steps_to_relevant = compute_distances(
        len(terminal), successor, source_state, np.flatnonzero(is_relevant)
    )
    steps_from_start = compute_distances(len(terminal), source_state, successor, starts.state)
    return np.isinf(steps_to_relevant) & np.isfinite(steps_from_start)


def redirect_absorbed_starts(
    starts: Starts, outcomes: Outcomes, is_absorbed: Flags, new_state: int, n_actions: int
) -> tuple[Starts, Outcomes]:
    """Move the starts that `is_absorbed` marks to `new_state`, whose one step pays 0 and ends.

    A Model has no terminal start, and dropping these starts would raise every policy's value.
    """
    state, action = np.divmod(outcomes.pair, n_actions)
    is_copied = state == starts.state[is_absorbed.argmax()]
    copies = Outcomes._make(column[is_copied] for column in outcomes)
    copies = copies._replace(pair=new_state * n_actions + action[is_copied])
    return (
        starts._replace(state=np.where(is_absorbed, new_state, starts.state)),
        Outcomes._make(map(np.append, outcomes, copies, strict=True)),
    )
