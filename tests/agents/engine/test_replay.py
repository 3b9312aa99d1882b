import json
from itertools import pairwise

import numpy as np
import pytest

from agents.engine import replay
from agents.run import Replay, run_trials
from agents.task import Evaluation
from tests.support.environments import get_outcome_distribution
from tests.support.learners import PAPER_ALGORITHMS, make_task, replay_episode

SLIPPERY = {"name": "ring-8", "slip": 0.2, "step_reward": 1}


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
@pytest.mark.parametrize(("history", "episode"), [(1, 0), (1, 29), (3, 11)])
def test_replay_matches_stored_episode_and_model(algorithm, history, episode):
    evaluation = Evaluation(every=2, episodes=1)
    task = make_task(SLIPPERY, algorithm, max_steps=80, evaluation=evaluation, history=history)
    (result,) = run_trials(task, [5])
    replay_result = replay_episode(task, 5, episode)
    trajectory = replay_result["trajectory"]
    assert json.loads(json.dumps(replay_result, allow_nan=False)) == replay_result
    assert replay_result["steps"] == len(trajectory) == result.steps[episode]
    assert (
        replay_result["return"]
        == sum(step["reward"] for step in trajectory)
        == result.returns[episode]
    )
    assert replay_result["truncated"] == result.truncated[episode]
    assert replay_result["end_state"] == trajectory[-1]["next_state"]
    assert all(step["next_state"] == next_step["state"] for step, next_step in pairwise(trajectory))
    for step in trajectory:
        outcomes = get_outcome_distribution(task.environment.model, step["state"], step["action"])
        assert step["next_state"] in {state for state, _, _ in outcomes}
        assert sum(step["probabilities"]) == pytest.approx(1)
        assert step["probabilities"][step["action"]] > 0
        assert not np.array(step["probabilities"])[~np.array(step["allowed"])].any()


def test_hierarchy_replay_reports_hand_overs_and_references():
    task = make_task("aliased-25", "hierarchical_complex_q", 400, 50_000)
    replay_result = replay_episode(task, 1, 398)
    trajectory, subgoals, q = (
        replay_result["trajectory"],
        replay_result["subgoals"],
        replay_result["tables"]["q"],
    )
    assert len(subgoals) + 1 == q["shape"][0] > 12
    assert np.shape(q["values"]) == (len(subgoals) + 1, len(q["observations"]), 4, 2)
    assert any(step["hand_over"] for step in trajectory)
    for step, next_step in pairwise(trajectory):
        is_subgoal_met = [[step["next_observation"]]] == subgoals[step["subagent"] :][:1]
        assert step["hand_over"] == is_subgoal_met
        assert next_step["subagent"] == step["subagent"] + is_subgoal_met
        if is_subgoal_met:
            assert next_step["reference"] == max(next_step["q"], key=lambda value: np.hypot(*value))


def test_long_trajectory_and_large_table_are_truncated(monkeypatch):
    monkeypatch.setattr(replay, "MAX_REPLAY_VALUES", 40)
    task = make_task({"name": "sutton", "sensor": "position"}, "profit_sharing", 2, 50_000)
    replay_result = replay_episode(task, 0, 1)
    table = replay_result["tables"]["log_weights"]
    assert (
        len(replay_result["trajectory"])
        == 10
        < replay_result["steps"]
        == run_trials(task, [0])[0].steps[1]
    )
    assert (table["complete"], table["shape"], np.shape(table["values"])) == (
        False,
        [47, 4],
        (10, 4),
    )
    assert {step["observation"] for step in replay_result["trajectory"]} <= set(
        table["observations"]
    )


def test_replay_runs_in_time_slices():
    assert Replay(make_task("tiger", "complex_q", 1000, 10**9), 0, 999).run_time_slice() is None


@pytest.mark.parametrize("episode", [-1, 30])
def test_episode_out_of_range_is_rejected(episode):
    with pytest.raises(ValueError, match="0 to 29"):
        Replay(make_task("ring-8", "complex_q"), 0, episode)
