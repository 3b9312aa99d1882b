"""The loop that runs trials of every learner and environment, compiled or in plain Python."""

from collections.abc import Sequence

from agents.engine.trial import Trial
from agents.learners.marks import inline, no_inline, unlikely
from agents.learners.vectors import count_trailing_zeros


def advance_trials(trials: Sequence[Trial], step_count: int) -> bool:
    """Run `step_count` steps of each trial. Return True, early, as soon as a trial pauses."""
    for lane in range(len(trials)):
        if trials[lane].is_paused:
            trials[lane].resume_trial()
    # The constant argument gives two specializations, one without the branches of the general path.
    if (
        trials[0].environment.use_fast_path
        and not trials[0].evaluation_episodes
        and trials[0].discount == 1
    ):
        return run_interleaved_steps(trials, step_count, True)
    return run_interleaved_steps(trials, step_count, False)


@inline
def run_interleaved_steps(trials: Sequence[Trial], step_count: int, use_fast_path: bool) -> bool:
    """Run each phase of a step for all trials in turn.

    A step is one long chain of dependent instructions, so interleaving the trials gives the CPU
    independent work to overlap.
    """
    environment = trials[0].environment
    for _ in range(step_count):
        for lane in range(len(trials)):
            trial = trials[lane]
            action = trial.choose_action(use_fast_path)
            if use_fast_path:
                trial.apply_action(action, True)
        if not use_fast_path:
            for lane in range(len(trials)):
                trials[lane].apply_action(trials[lane].action, False)
        if not (use_fast_path or environment.has_deterministic_sensor):
            for lane in range(len(trials)):
                environment.sample_observation(
                    trials[lane].transition, trials[lane].environment_rng
                )
        if unlikely(environment.use_prefetch):
            for lane in range(len(trials)):
                environment.prefetch_outcomes(trials[lane].transition)
        for lane in range(len(trials)):
            trials[lane].learner.prepare(trials[lane].build_step(use_fast_path))
        ended_mask = 0  # A bit for each lane, the lowest for the last.
        for lane in range(len(trials)):
            ended_mask = 2 * ended_mask + trials[lane].process_transition(use_fast_path)
        if unlikely(ended_mask) and (
            end_episodes_fast_path(trials, ended_mask)
            if use_fast_path
            else end_episodes_general_path(trials, ended_mask)
        ):
            return True
    return False


# Not inlined, so that they take no registers from the loop above. Again two specializations.
@inline
def end_episodes_fast_path(trials: Sequence[Trial], ended_mask: int) -> bool:
    no_inline()
    return end_episodes(trials, ended_mask, True)


@inline
def end_episodes_general_path(trials: Sequence[Trial], ended_mask: int) -> bool:
    no_inline()
    return end_episodes(trials, ended_mask, False)


@inline
def end_episodes(trials: Sequence[Trial], ended_mask: int, use_fast_path: bool) -> bool:
    """End the episodes of the lanes in `ended_mask`, and return whether a trial has paused."""
    has_paused = False
    while ended_mask:
        trial = trials[len(trials) - 1 - count_trailing_zeros(ended_mask)]
        trial.end_episode(use_fast_path)
        has_paused |= trial.is_paused
        ended_mask &= ended_mask - 1
    return has_paused
