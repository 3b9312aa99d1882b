from collections import Counter, defaultdict

import pytest

from agents.environments import BUILTIN_ENVIRONMENTS, analyse, resolve
from agents.errors import SpecError
from tests.support.environments import assert_well_formed, get_outcome_distribution

gymnasium = pytest.importorskip("gymnasium")

from gymnasium import wrappers  # noqa: E402
from gymnasium.envs.registration import find_highest_version  # noqa: E402
from gymnasium.spaces import Discrete  # noqa: E402
from gymnasium.utils.env_checker import check_env  # noqa: E402

from agents.environments.gym import ArgandEnv, from_gymnasium  # noqa: E402


def make_latest_version(name, **options):
    return gymnasium.make(f"{name}-v{find_highest_version(None, name)}", **options)


@pytest.mark.parametrize(
    ("name", "options", "shortest", "has_goal"),
    [
        ("FrozenLake", {}, 6, False),
        ("FrozenLake8x8", {"is_slippery": False}, 14, False),
        ("CliffWalking", {}, 13, False),
        ("Taxi", {}, 13.07, False),
    ],
)
def test_tabular_environment_converts_exactly(name, options, shortest, has_goal):
    source = make_latest_version(name, **options)
    environment = from_gymnasium(source)
    model, report = environment.model, analyse(environment)
    assert_well_formed(model)
    assert (report["optimal_steps"], report["has_goal"]) == (shortest, has_goal)
    for state, action in zip(*model.allowed.nonzero(), strict=True):
        expected = defaultdict(float)
        for probability, next_state, reward, terminated in source.unwrapped.P[state][action]:
            expected[next_state, next_state, reward] += probability
            assert model.terminal[next_state] == terminated
        assert get_outcome_distribution(model, state, action) == pytest.approx(expected)


def test_frozen_lake_optimal_return_is_14_of_17():
    report = analyse(from_gymnasium("FrozenLake-v1"), 50_000)
    assert report["fully_observed_return"] == pytest.approx(14 / 17)


def test_state_entered_with_and_without_termination_gets_terminal_copy():
    source = make_latest_version("FrozenLake", desc=["SG"], is_slippery=False)
    source.unwrapped.P[0][0] = [(1.0, 0, -5, True)]
    model = from_gymnasium(source).model
    assert get_outcome_distribution(model, 0, 0) == {(2, 0, -5): 1}
    assert model.terminal.tolist() == [False, True, True]


def test_non_tabular_environment_is_rejected():
    with pytest.raises(SpecError, match="not tabular"):
        from_gymnasium("CartPole-v1")
    with pytest.raises(SpecError, match="fickle_passenger"):
        from_gymnasium(make_latest_version("Taxi", fickle_passenger=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_builtin_environments_pass_gymnasium_check(name):
    check_env(
        gymnasium.make("agents.environments.gym:Argand-v0", environment={"name": name}).unwrapped
    )


def test_steps_follow_model_distribution():
    spec = {"kind": "maze", "layout": ".SG", "slip": 0.4, "sensor_noise": 0.3}
    env = ArgandEnv(spec)
    env.reset(seed=0)
    counts = Counter()
    for _ in range(3000):
        env.reset()
        _, reward, terminated, _, info = env.step(1)
        assert terminated == (reward == 100)
        counts[info["state"], info["label"], reward] += 1 / 3000
    assert counts == pytest.approx(get_outcome_distribution(env.model, 1, 1), abs=0.025)


def test_masked_action_keeps_state_and_terminated_episode_needs_reset():
    env = ArgandEnv(resolve({"kind": "maze", "layout": "SG", "step_reward": -1}))
    first, info = env.reset()
    assert info["action_mask"].tolist() == [0, 1, 0, 0]
    assert env.step(0)[:4] == (first, -1, False, False)
    with pytest.raises(gymnasium.error.InvalidAction):
        env.step(4)
    assert env.step(1)[1:3] == (100, True)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)


def make_corridor(**options):
    return make_latest_version("FrozenLake", desc=["SFFG"], is_slippery=False, **options)


def test_environment_without_reachable_reward_is_rejected():
    with pytest.raises(SpecError, match="no reward can be reached"):
        from_gymnasium("FrozenLake-v1", desc=["SFHFF", "FFHFG"])


def test_function_wrappers_are_applied_in_order():
    env = wrappers.TransformObservation(make_corridor(), lambda state: state // 2, Discrete(2))
    env = wrappers.TransformObservation(env, lambda half: 1 - half, Discrete(2))
    env = wrappers.TransformReward(wrappers.TransformReward(env, lambda r: r - 1), lambda r: 2 * r)
    env = wrappers.TransformAction(env, lambda action: 2 * action, Discrete(2))
    env = wrappers.TransformAction(env, lambda action: 1 - action, Discrete(2))
    env = wrappers.RecordEpisodeStatistics(env)
    env.reset(seed=1)
    env.step(0)
    model = from_gymnasium(env).model
    assert (model.n_actions, model.n_observations) == (2, 2)
    assert [get_outcome_distribution(model, state, 0) for state in range(3)] == [
        {(1, 1, -2): 1},
        {(2, 0, -2): 1},
        {(3, 0, 0): 1},
    ]
    assert env.unwrapped.s == 1


def test_array_observations_are_numbered():
    one_hot = wrappers.FlattenObservation(make_corridor())
    assert from_gymnasium(one_hot).digest == from_gymnasium(make_corridor()).digest


def test_reward_wrapper_may_read_state():
    base = make_corridor()
    model = from_gymnasium(wrappers.TransformReward(base, lambda _: base.unwrapped.s)).model
    assert get_outcome_distribution(model, 1, 2) == {(2, 2, 2): 1}


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: wrappers.StickyAction(env, 0.25), "StickyAction overrides step"),
        (lambda env: wrappers.FrameStackObservation(env, 2), "FrameStackObservation overrides"),
        (wrappers.NormalizeReward, "NormalizeReward overrides"),
        (
            lambda env: wrappers.TransformObservation(
                env, lambda state: state if env.np_random.random() > 0.01 else 0, None
            ),
            "different observations",
        ),
        (
            lambda env: wrappers.TransformReward(
                env, lambda r: r - (env.unwrapped.lastaction or 0)
            ),
            "different rewards",
        ),
    ],
)
def test_random_or_stateful_wrapper_is_rejected(wrap, message):
    env = wrap(make_corridor())
    env.reset(seed=0)
    with pytest.raises(SpecError, match=message):
        from_gymnasium(env)


@pytest.mark.parametrize(("render_mode", "expected"), [(None, None), ("ansi", "#S@G\n")])
def test_render_mode_is_accepted(render_mode, expected):
    spec = {"kind": "maze", "layout": "#S.G"}
    env = gymnasium.make("Argand-v0", environment=spec, render_mode=render_mode)
    env.reset()
    env.step(1)
    assert env.render() == expected
