import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import analyse, get_objective, resolve
from agents.environments.analysis.objective import compute_horizon
from agents.environments.analysis.planning import Planner, compute_target_steps
from agents.environments.analysis.random_policy import compute_random_value
from tests.support.environments import (
    assert_well_formed,
    get_resolve_error,
    get_start_distribution,
    require_shared_directory,
    resolve_maze,
)

CHAIN = """
discount: 0.9
states: far near done
actions: go
observations: x y
T: go : far : near 1
T: go : near : done 1
T: go : done : done 1
O: * : * : x 1
O: * : far 0 1
R: go : near : * : * 1
"""


def build_pomdp(text, **options):
    return resolve({"kind": "pomdp", "text": text, **options})


def read_benchmark(name):
    return (require_shared_directory("pomdp") / f"{name}.POMDP").read_text()


def build_table(step_rewards, final_rewards):
    """One state, with a looping action per step reward and an ending one per final reward."""
    rows = [(0, reward) for reward in step_rewards] + [(1, reward) for reward in final_rewards]
    transitions = [
        {"state": 0, "action": action, "next": state, "reward": reward}
        for action, (state, reward) in enumerate(rows)
    ]
    definition = {"kind": "table", "states": 2, "actions": len(rows), "start": [0]}
    return resolve(definition | {"terminal_states": [1], "transitions": transitions})


@pytest.mark.parametrize(
    ("step_rewards", "final_rewards", "primary_metric", "goal_reward"),
    [
        pytest.param([0], [100], "steps", 100, id="maze"),
        pytest.param([-1], [-1], "steps", -1, id="cost of each step"),
        pytest.param([-1], [0], "steps", 0, id="free last step"),
        pytest.param([-1, -100], [-1], "return", -1, id="cliff"),
        pytest.param([-1, -10], [20], "return", 20, id="taxi"),
        pytest.param([0], [0, 1], "return", 1, id="goal and holes"),
        pytest.param([0], [-1, 0], "return", 0, id="costly holes"),
        pytest.param([1], [100], "return", 100, id="positive steps"),
        pytest.param([0, 5], [1], "return", 1, id="coins and an exit"),
        pytest.param([0], [0], "return", None, id="only holes"),
        pytest.param([1], [1], "return", None, id="cart pole"),
        pytest.param([1], [0], "return", None, id="survival"),
        pytest.param([0, 1], [0, 1], "return", None, id="foraging until death"),
        pytest.param([0], [-1], "return", None, id="costly death"),
        pytest.param([-1], [-100], "return", None, id="costly steps and death"),
        pytest.param([0, 1], [], "return", None, id="no ending"),
    ],
)
def test_objective_follows_from_rewards(step_rewards, final_rewards, primary_metric, goal_reward):
    environment = build_table(step_rewards, final_rewards)
    objective, analysis = get_objective(environment), analyse(environment)
    assert (objective.primary_metric, objective.goal_reward) == (primary_metric, goal_reward)
    assert objective.can_end == bool(final_rewards)
    assert analysis["objective"]["primary_metric"] == primary_metric
    assert (analysis["optimal_steps"] is None) == (goal_reward is None)


@pytest.mark.parametrize(
    ("definition", "primary_metric", "max_steps"),
    [
        ({"name": "ring-8", "discount": 0.9}, "steps", 50_000),
        ({"name": "ring-8", "goal_reward": 0}, "steps", 50_000),
        ({"name": "t-maze", "discount": 0.9}, "discounted_return", 50_000),
        ({"name": "tiger"}, "discounted_return", 180),
        ({"name": "load-unload"}, "discounted_return", 180),
        ({"name": "tiger", "discount": 1}, "return", 1000),
    ],
)
def test_discount_sets_primary_metric_and_horizon(definition, primary_metric, max_steps):
    objective = get_objective(resolve(definition))
    assert (objective.primary_metric, objective.default_max_steps) == (primary_metric, max_steps)


@pytest.mark.parametrize(
    ("discount", "horizon"), [(0, 1), (0.01, 2), (0.1, 4), (0.75, 33), (0.99, 917)]
)
def test_horizon_is_least_with_negligible_weight(discount, horizon):
    assert compute_horizon(discount) == horizon


def test_file_discount_is_the_default():
    assert build_pomdp("# discount: 0.1\n" + CHAIN).definition()["discount"] == 0.9
    assert build_pomdp(CHAIN, discount=0.5).discount == 0.5
    assert build_pomdp(CHAIN.replace("discount: 0.9", "")).discount == 1


@pytest.mark.parametrize("action", ["discount", "no_discount"])
@pytest.mark.parametrize(("declaration", "expected"), [("", 1), ("discount: 0.8", 0.8)])
def test_action_name_is_not_read_as_discount(action, declaration, expected):
    text = f"states: 1 actions: {action} T: {action} : 0 : 0 1 R: * : * : * 1 {declaration}"
    assert build_pomdp(text).discount == expected


def test_episode_ends_in_absorbing_state():
    analysis = analyse(build_pomdp(CHAIN + "start: far"))
    expected = {"steps": 2, "return": 1, "success_rate": 1, "discounted_return": 0.9}
    assert analysis["random_within_horizon"] == expected
    assert not get_objective(build_pomdp(CHAIN, end_in_absorbing_states=False)).can_end


def test_start_in_absorbing_state_keeps_its_probability_and_is_no_success():
    analysis = analyse(build_pomdp(CHAIN))
    assert analysis["random_value"] == pytest.approx((0.9 + 1 + 0) / 3)
    assert analysis["random_within_horizon"]["success_rate"] == pytest.approx(2 / 3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32))
def test_ending_in_absorbing_set_changes_no_value(seed):
    """States 4 and 5 lead to each other and pay nothing. Any state can start an episode."""
    rng = np.random.default_rng(seed)
    lines = ["discount: 0.8 states: 6 actions: 2 observations: 2 O: * uniform R: 0 : 0 : * : * 3"]
    for action, state in np.ndindex(2, 6):
        for successor in rng.choice(6 if state < 4 else [4, 5], 2, replace=False):
            lines.append(f"T: {action} : {state} : {successor} 0.5")
        if 0 < state < 4:
            lines.append(f"R: {action} : {state} : * : * {rng.integers(-1, 2)}")
    ending, endless = (
        build_pomdp("\n".join(lines), end_in_absorbing_states=flag).model for flag in (True, False)
    )
    assert_well_formed(ending)
    assert ending.terminal[4:6].all()
    assert compute_random_value(ending, 0.8) == pytest.approx(compute_random_value(endless, 0.8))
    best_values = [Planner(model).compute_max_return(30, 0.8).value for model in (ending, endless)]
    assert best_values[0] == pytest.approx(best_values[1])


def test_first_observation_shows_start_state():
    model = build_pomdp(CHAIN + "start: far near", first_observation=True).model
    assert_well_formed(model)
    assert get_start_distribution(model) == {(0, "y"): 0.5, (1, "x"): 0.5}
    assert model.observation_labels == ("x", "y")


def test_first_observation_shows_t_maze_cue():
    text = read_benchmark("tmaze5")
    for first_observation, label_count in [(False, 1), (True, 2)]:
        model = build_pomdp(text, first_observation=first_observation).model
        assert len({label for _, label in get_start_distribution(model)}) == label_count
    # An agent that has seen the cue knows the state, so the fully observed bound is its optimum.
    assert Planner(model).compute_max_return(1000, 0.9).value == pytest.approx(2.1258, abs=5e-5)


def test_first_observation_that_depends_on_action_is_start():
    model = resolve({"name": "tiger", "first_observation": True}).model
    assert {label for _, label in get_start_distribution(model)} == {"start"}
    assert model.observation_labels == resolve({"name": "tiger"}).model.observation_labels


def test_terminal_state_that_drops_a_reward_is_rejected():
    definition = {"kind": "pomdp", "text": CHAIN, "terminal_states": ["near"]}
    resolve(definition | {"allow_unreachable_rewards": True})  # Its model is now cached.
    error = get_resolve_error(definition)
    assert error.field == "terminal_states"
    assert "terminal_rewards: [1]" in error.message


def test_definition_with_no_reachable_reward_is_rejected():
    error = get_resolve_error({"kind": "pomdp", "text": CHAIN + "start: done"})
    assert "no reward can be reached" in error.message


def test_target_steps_account_for_slip():
    assert compute_target_steps(resolve_maze("S..G").model) == 3
    slippery = resolve_maze("SG", slip=0.4, blocked_moves="stay")
    assert compute_target_steps(slippery.model) == pytest.approx(1 / 0.7)
    assert analyse(slippery, 2)["fully_observed_within_horizon"] == {"steps": pytest.approx(1.3)}


def test_hallway_target_is_that_of_a_fully_observed_agent():
    model = build_pomdp(read_benchmark("hallway"), terminal_rewards=[1]).model
    assert compute_target_steps(model) == pytest.approx(10.3, abs=0.05)
