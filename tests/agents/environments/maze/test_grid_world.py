import heapq
import itertools

import numpy as np
import pytest

from agents.environments import BUILTIN_ENVIRONMENTS, compute_optimal_steps, describe_grid, resolve
from agents.environments.graph import compute_distances
from tests.support.environments import (
    assert_well_formed,
    get_outcome_distribution,
    get_resolve_error,
    get_start_distribution,
    require_shared_directory,
    resolve_maze,
)

UP, RIGHT, DOWN, LEFT = range(4)
CLEAN = "#####\n#S..#\n#.#G#\n#####"


@pytest.mark.parametrize(
    "layout",
    [
        CLEAN.replace("\n", "\r\n") + "\r\n",
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        f"\n  \n{CLEAN}\n\n\t\n",
        "    " + CLEAN.replace("\n", "\n    "),
        CLEAN.replace("\n", "\n\t"),
        CLEAN.replace("\n", "   \n"),
        CLEAN.lower(),
        CLEAN.replace(".", " "),
        CLEAN.replace(".", "\xa0"),
        CLEAN.replace(".", " ").replace("\n", " \n  "),
        CLEAN.replace("#", "＃").replace("G", "Ｇ"),
        CLEAN.split("\n"),
        CLEAN.splitlines(keepends=True),
        ["", *CLEAN.split("\n"), " "],
    ],
)
def test_equivalent_layouts_have_same_definition(layout):
    assert resolve_maze(layout).definition()["layout"] == CLEAN
    assert resolve_maze(layout).digest == resolve_maze(CLEAN).digest


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("\n  ####\n  #SxG\n", "row 2, column 3: unknown symbol 'x'"),
        ("S.G\n.\0.", r"row 2, column 2: unknown symbol '\x00'"),
        ("S.G\n.\ud800.", r"row 2, column 2: unknown symbol '\ud800'"),
        ("####\n#SG#\n###", "row 3, column 4: ragged"),
        ("#####\n#SG#\n####", "row 1, column 5: ragged"),
        ("####\n\n#SG#", "row 2, column 1: ragged"),
        ("S..\n...", "no G from row 1, column 1 to row 2, column 3"),
        ("S.#G", "row 1, column 4: this goal is unreachable"),
        ("SG#G", "row 1, column 4: this goal is unreachable"),
        ("SG#S", "row 1, column 4: an episode can start here"),
        (".G#.", "row 1, column 4: an episode can start here"),
        ("#G#", "nowhere to start"),
        (" \n", "empty"),
        ("# # # #\n# S G #\n# # # #", "every second column is blank"),
        ("S # \n . G", "row 2, column 1: the spaces before this row"),
        pytest.param("SG" + "." * 100_000, "the limit is 100,000", id="too many cells"),
        pytest.param("SG" + " " * 1_000_000, "the limit is 1,000,000", id="too much text"),
    ],
)
def test_invalid_layout_is_rejected_with_position(layout, message):
    error = get_resolve_error({"kind": "maze", "layout": layout})
    assert error.field == "layout"
    assert message in error.message


def test_walls4_sets_a_bit_for_each_wall_and_counts_cells_behind_the_goal():
    model = resolve_maze("S.G.").model
    assert model.observation_labels == (5, 7, 13)
    assert get_start_distribution(model) == {(0, 13): 1}
    assert get_outcome_distribution(model, 0, RIGHT) == {(1, 5, 0): 1}


def test_walls8_reads_clockwise_from_above():
    assert get_start_distribution(resolve_maze("#.G\n#S.\n.##", sensor="walls8").model) == {
        (2, ".G.##.##"): 1
    }


def test_sutton_has_30_observations_of_eight_neighbours_outside_the_goal():
    cells = describe_grid(resolve({"name": "sutton", "sensor": "walls8"}))["cells"]
    assert len({cell["observation"] for cell in cells if not cell["goal"]}) == 30


def test_position_sensor_distinguishes_all_cells():
    assert resolve_maze("S..G", sensor="position").model.observation_labels == (0, 1, 2, 3)


def test_start_is_any_s_or_else_any_floor():
    assert resolve_maze("S.GS").model.start_state.tolist() == [0, 3]
    assert get_start_distribution(resolve_maze("..G.", sensor="position").model) == pytest.approx(
        {(0, 0): 1 / 3, (1, 1): 1 / 3, (3, 3): 1 / 3}
    )


def test_blocked_move_is_masked_or_keeps_state():
    assert resolve_maze("SG").model.allowed[0].tolist() == [False, True, False, False]
    model = resolve_maze("SG", blocked_moves="stay", step_reward=-1, goal_reward=7).model
    assert get_outcome_distribution(model, 0, UP) == {(0, 13, -1): 1}
    assert get_outcome_distribution(model, 0, RIGHT) == {(1, 7, 7): 1}


def test_diagonals_cut_corners_and_wrapping_joins_edges():
    assert compute_optimal_steps(resolve_maze("S#\n#G", moves=8).model) == 1
    wrapped = resolve_maze("####\nS.#G\n####", wrap=True).model
    assert get_outcome_distribution(wrapped, 0, LEFT) == {(2, 13, 100): 1}
    assert get_start_distribution(wrapped) == {(0, 5): 1}


def test_slip_draws_among_the_allowed_moves():
    masked = resolve_maze(".SG", slip=0.2, sensor="position").model
    assert get_outcome_distribution(masked, 1, RIGHT) == pytest.approx(
        {(2, 2, 100): 0.9, (0, 0, 0): 0.1}
    )
    unmasked = resolve_maze(".SG", slip=0.2, sensor="position", blocked_moves="stay").model
    assert get_outcome_distribution(unmasked, 1, RIGHT) == pytest.approx(
        {(2, 2, 100): 0.85, (0, 0, 0): 0.05, (1, 1, 0): 0.1}
    )


def test_sensor_noise_draws_among_the_observations():
    model = resolve_maze("SG", sensor_noise=0.2).model
    assert get_start_distribution(model) == pytest.approx({(0, 13): 0.9, (0, 7): 0.1})


def test_slip_can_exceed_outcome_limit_in_large_maze():
    rows = ["S" + "." * 149, *["." * 150] * 148, "." * 149 + "G"]
    model = resolve_maze(rows, slip=0.1).model
    assert compute_optimal_steps(model) == 298
    error = get_resolve_error({"kind": "maze", "layout": rows, "slip": 0.1, "moves": 8})
    assert (error.field, error.allowed) == ("slip", "at most 1,000,000 outcomes")


@pytest.mark.parametrize("slip", [0, 0.3, 1])
@pytest.mark.parametrize("blocked_moves", ["masked", "stay"])
def test_isolated_cell_gives_valid_model(slip, blocked_moves):
    assert_well_formed(resolve_maze("S.G#.", slip=slip, blocked_moves=blocked_moves).model)


def test_suttons_shortest_paths_sum_to_404():
    layout = BUILTIN_ENVIRONMENTS["sutton"].definition["layout"].replace("S", ".")
    assert compute_optimal_steps(resolve_maze(layout).model) == pytest.approx(404 / 46)


def compute_min_memoryless_steps(model):
    """Return the best memoryless policy's steps, summed over the starts, by branch and bound.

    Aliased states may act independently until their observation is assigned an action, which gives
    a lower bound.
    """
    state, action = np.nonzero(model.allowed & ~model.terminal[:, None])
    next_state = model.outcome_state
    observations = np.zeros(model.n_states, int)
    observations[model.start_state] = model.emission_observation[model.start_emission]
    goals, tiebreaker = np.flatnonzero(model.terminal), itertools.count()
    frontier = [(0, next(tiebreaker), np.ones(len(state), bool))]
    while True:
        _, _, is_enabled = heapq.heappop(frontier)
        steps = compute_distances(model.n_states, next_state[is_enabled], state[is_enabled], goals)
        is_optimal = is_enabled & (steps[next_state] == steps[state] - 1)
        for observation in np.unique(observations[state]):
            has_observation = observations[state] == observation
            if np.bincount(action[is_optimal & has_observation]).max() < len(
                set(state[has_observation])
            ):
                break
        else:
            return steps.sum()
        for assigned_action in set(action[has_observation]):
            is_still_enabled = is_enabled & (~has_observation | (action == assigned_action))
            bound = compute_distances(
                model.n_states, next_state[is_still_enabled], state[is_still_enabled], goals
            ).sum()
            heapq.heappush(frontier, (bound, next(tiebreaker), is_still_enabled))


def test_best_memoryless_policy_on_suttons_maze_takes_littmans_416_steps():
    layout = BUILTIN_ENVIRONMENTS["sutton"].definition["layout"].replace("S", ".")
    assert compute_min_memoryless_steps(resolve_maze(layout, sensor="walls8").model) == 416


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("woods1", 1.6875),
        ("woods14", 9.5),
        ("woods101", 2.7),
        ("maze4", 3.5),
        ("maze5", 4.6111),
        ("maze6", 5.1944),
    ],
)
def test_classifier_system_mazes_have_their_published_optima(name, steps):
    layout = (require_shared_directory("mazes/classifier-systems") / f"{name}.txt").read_text()
    assert compute_optimal_steps(resolve_maze(layout, moves=8, wrap=True).model) == pytest.approx(
        steps, abs=5e-5
    )
