import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import compute_optimal_steps, resolve
from agents.environments.graph import compute_steps_to_targets
from agents.environments.maze.generator import _SplitMix64
from agents.validation import compute_content_hash
from tests.support.environments import get_resolve_error, resolve_maze


def generate_maze(**options):
    return resolve({"kind": "generated_maze", **options})


def count_loops(rows):
    """Edges − cells + 1, which counts the independent cycles of a connected graph."""
    floor = {(y, x) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell != "#"}
    return sum(((y + 1, x) in floor) + ((y, x + 1) in floor) for y, x in floor) - len(floor) + 1


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    seed=st.integers(0, 2**53 - 1),
    loops=st.integers(0, 4),
    shape=st.sampled_from([(11, 9, 25, 4), (13, 11, 38, 4), (9, 7, 3, 4), (15, 13, 20, 8)]),
    starts=st.integers(1, 2),
)
def test_maze_has_requested_size_loops_and_path_length(seed, loops, shape, starts):
    options = dict(zip(["width", "height", "path_length", "moves"], shape, strict=True))
    environment = generate_maze(seed=seed, loops=loops, starts=starts, **options)
    rows, model = environment.rows(), environment.model
    assert (len(rows[0]), len(rows)) == shape[:2]
    assert count_loops(rows) == loops
    assert (
        compute_steps_to_targets(model, model.terminal)[model.start_state].tolist()
        == [shape[2]] * starts
    )
    resolve_maze("\n".join(rows).replace("S", "."))  # Rejected unless every cell is connected.


def test_min_path_length_allows_nearer_starts():
    model = generate_maze(path_length=25, starts=6, min_path_length=10).model
    steps = compute_steps_to_targets(model, model.terminal)[model.start_state]
    assert len(steps) == 6
    assert 10 <= steps.min() < steps.max() == 25


@pytest.mark.parametrize(("loops", "path_length"), [(0, 38), (2, 34), (12, 14)])
def test_generator_finds_extreme_mazes(loops, path_length):
    environment = generate_maze(loops=loops, path_length=path_length)
    assert (count_loops(environment.rows()), compute_optimal_steps(environment.model)) == (
        loops,
        path_length,
    )


def test_seeds_give_different_mazes():
    assert len({tuple(generate_maze(seed=seed, path_length=25).rows()) for seed in range(50)}) == 50


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"width": 10}, "width", "odd"),
        ({"width": 3, "height": 3}, "width", "too small"),
        ({"width": 1001, "height": 1001}, "width", "too large"),
        ({"loops": 13}, "loops", "the maximum is 12"),
        ({"path_length": 39}, "path_length", "the maximum is 38"),
        ({"path_length": 9, "min_path_length": 10}, "min_path_length", "the maximum is 9"),
        ({"loops": 12, "path_length": 20}, "path_length", "found no 11 × 9 maze"),
    ],
)
def test_impossible_maze_is_rejected(options, field, message):
    error = get_resolve_error({"kind": "generated_maze", **options})
    assert error.field == field
    assert message in error.message


def test_splitmix64_matches_reference_values():
    random = _SplitMix64(0)
    assert [random.draw_below(2**64) for _ in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_generated_layouts_match_golden_values():
    assert generate_maze(path_length=25, loops=3).rows() == [
        "###########",
        "#.#.......#",
        "#.#.#.###.#",
        "#.#...#...#",
        "#.#.#.#.###",
        "#G#.#.#...#",
        "#.#.#.#.#S#",
        "#.....#...#",
        "###########",
    ]
    layouts = [
        generate_maze(seed=seed, **options).rows()
        for seed in range(5)
        for options in [
            {},
            {"width": 13, "height": 11, "path_length": 38, "loops": 4, "starts": 2},
            {"moves": 8, "path_length": 15, "loops": 2, "starts": 3, "min_path_length": 4},
            {"width": 21, "height": 21, "path_length": 190},
        ]
    ]
    assert compute_content_hash(layouts)[:16] == "3e561f7f7680c54a"
