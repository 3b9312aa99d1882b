"""Worked examples of each rule, uncompiled."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.learners import Setting, Step, parse_agent
from agents.learners.builtin.subgoal_discovery import SubgoalDiscovery
from agents.learners.builtin.subgoal_discovery.entry_points import NO_ENTRY_POINT, START
from agents.learners.builtin.subgoal_discovery.exploration_policy import MIN_SAMPLE_COUNT, NO_ACTION
from agents.learners.builtin.subgoal_discovery.subagents import NO_SUBAGENT
from agents.learners.builtin.subgoal_discovery.trajectory import Trajectory
from agents.learners.randomness import RandomStream

ACTION_MASK = np.array([True, True, True, False])
GOAL = 7


def make_learner(**parameters):
    raw_agent = {"algorithm": "subgoal_discovery", "exploration": 0, **parameters}
    agent = SubgoalDiscovery(
        parse_agent(raw_agent), Setting(tuple(range(8)), ("a", "b", "c"), 8, 0.0, 100, 100)
    )
    agent.learning, agent.random = True, RandomStream()
    agent.random.set_seed(0, 0, "learner")
    return agent


def run_episode(agent, steps, rewards=None):
    """Feed `agent` the (observation, action) `steps` to the goal, and return its own choices."""
    observations = [observation for observation, _ in steps] + [GOAL]
    rewards = rewards or [0.0] * (len(steps) - 1) + [1.0]
    agent.begin_episode(observations[0], ACTION_MASK)
    chosen_actions = []
    for t, (observation, action) in enumerate(steps):
        chosen_actions.append(agent.act(observation, ACTION_MASK))
        agent.learn(
            Step(
                observation,
                action,
                rewards[t],
                observations[t + 1],
                ACTION_MASK,
                t + 1 == len(steps),
            )
        )
    return chosen_actions


def teach_inverse_action(agent, first, second):
    for _ in range(MIN_SAMPLE_COUNT):
        agent.exploration_policy.count_pair(first, second, has_returned=True)


def get_route_steps(agent, observation, lost_subagent=START):
    return agent.entry_points.records[
        agent.entry_points.get_entry_index(lost_subagent, observation)
    ]["steps"]


def test_values_are_backed_up_from_the_subgoal_once_for_each_pair():
    agent = make_learner(gamma=0.5, phase_degrees=90)
    run_episode(agent, [(0, 0), (1, 1), (1, 1), (2, 0)])
    expected = np.zeros((1, 8, 3), complex)
    expected[0, 2, 0], expected[0, 1, 1], expected[0, 0, 0] = 0.5j, -0.25, -0.125j
    assert (agent.tables()["q"].values == expected).all()


@pytest.mark.parametrize(("phase", "subgoals"), [(60, []), (0, [[2]])])
def test_subgoal_is_added_only_where_phase_cannot_resolve_aliasing(phase, subgoals):
    agent, route = make_learner(phase_degrees=phase), [(0, 0), (1, 0), (2, 0), (1, 1)]
    run_episode(agent, route)
    assert agent.subgoals() == subgoals
    assert run_episode(agent, route) == [0, 0, 0, 1]


def test_the_q_table_chooses_the_action():
    agent = make_learner()
    run_episode(agent, [(0, 0), (1, 1)])
    agent.subagents.get_q_tables()[0, 1] = agent.subagents.get_q_tables()[0, 1, [0, 2, 1]]
    assert run_episode(agent, [(0, 0), (1, 1)]) == [0, 2]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=16),
    st.sampled_from([0, 15, 60, 90, 180]),
)
def test_any_route_is_followed_by_subagents_with_one_observation_as_each_subgoal(route, phase):
    agent = make_learner(phase_degrees=phase, slack=0, cut_detours=False)
    run_episode(agent, route)
    assert all(len(subgoal) == 1 for subgoal in agent.subgoals())
    assert run_episode(agent, route) == [action for _, action in route]


@pytest.mark.parametrize(("cut", "steps"), [(True, 2), (False, 7)])
def test_undone_and_noop_steps_are_removed(cut, steps):
    agent = make_learner(cut_detours=cut)
    teach_inverse_action(agent, 0, 1)
    agent.exploration_policy.noop_scores[4] = -50, -50, 50
    run_episode(agent, [(0, 0), (1, 0), (2, 1), (1, 1), (0, 2), (4, 2), (4, 0)])
    assert get_route_steps(agent, 0) == steps


def test_inverse_action_that_does_not_restore_observation_is_kept():
    agent = make_learner()
    teach_inverse_action(agent, 0, 1)
    run_episode(agent, [(0, 0), (1, 1), (2, 2)])
    assert get_route_steps(agent, 0) == 3


def test_exploration_policy_takes_most_reliable_inverse_only_at_dead_end():
    agent = make_learner(turn_back=0)
    policy, random = agent.exploration_policy, agent.random
    for n in range(MIN_SAMPLE_COUNT):
        assert policy.inverse_actions[0] == NO_ACTION
        policy.count_pair(0, 0, has_returned=n % 5 > 0)
        policy.count_pair(0, 2, has_returned=True)
    policy.set_last_step(5, 0)
    assert policy.sample_excluded_action(random) == 2
    assert {policy.sample_action(ACTION_MASK, 2, random) for _ in range(30)} == {0, 1}
    assert policy.sample_action(np.array([False, False, True, False]), 2, random) == 2


def test_a_greater_return_beats_fewer_steps():
    agent = make_learner()
    run_episode(agent, [(0, 0), (1, 0)], [-5.0, 1.0])
    run_episode(agent, [(0, 1), (2, 0), (3, 0)], [-1.0, -1.0, 1.0])
    run_episode(agent, [(0, 2)], [-3.0])
    assert get_route_steps(agent, 0) == 3


def test_recovery_route_reuses_existing_subagents():
    agent = make_learner(phase_degrees=0)
    run_episode(agent, [(0, 0), (1, 0), (2, 0), (1, 1)])
    first = agent.list_subagents()[0]
    detour = [(0, 0), (5, 2), (2, 0), (1, 1)]
    run_episode(agent, detour)
    assert (get_route_steps(agent, 0), get_route_steps(agent, 5, lost_subagent=first)) == (4, 3)
    assert agent.subgoals() == [[2], [], [2]]
    assert run_episode(agent, detour) == [0, 2, 0, 1]


@pytest.mark.parametrize(("trust", "expected_steps"), [(2, [1, 2, 2]), (None, [1, 1, 1])])
def test_unmatched_route_expires(trust, expected_steps):
    agent = make_learner(trust=trust)
    run_episode(agent, [(0, 0)])
    for steps in expected_steps:
        run_episode(agent, [(0, 0), (1, 1)])
        assert get_route_steps(agent, 0) == steps


def test_full_pool_evicts_only_less_used_routes():
    agent = make_learner(max_subagents=2)
    for start in 0, 0, 0, 1, 2:
        run_episode(agent, [(start, 0)])
    assert [get_route_steps(agent, start) for start in range(3)] == [1, 0, 1]
    assert agent.entry_points.subagent_count == 2


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=8),
        min_size=2,
        max_size=4,
    )
)
def test_shared_suffix_is_longest_that_any_subagent_follows(routes):
    agent = make_learner(cut_detours=False, max_subagents=12)
    subagents = agent.subagents
    for route in routes:
        run_episode(agent, route)
    for route in routes:
        trajectory = Trajectory(len(route))
        for observation, action in route:
            trajectory.append_step(
                Step(observation, action, 0.0, 0, ACTION_MASK, False), NO_ENTRY_POINT
            )
        trajectory.route_steps = len(route)
        followed = (
            (start, subagent)
            for start in range(len(route), 0, -1)
            for subagent in range(12)
            if subagents.reproduces_segment(subagent, trajectory, start, 0)
        )
        assert subagents.find_shared_suffix(trajectory) == next(followed, (0, NO_SUBAGENT))
