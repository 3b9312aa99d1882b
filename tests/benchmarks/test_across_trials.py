"""The comparison of the two ways to use vectors is only fair while both do the same work."""

import pytest

from benchmarks.across_trials import measure_throughput
from tests.support.learners import make_task


@pytest.mark.parametrize(("maze", "max_steps"), [("ring-8", 50_000), ("aliased-25", 150)])
def test_vectors_across_trials_give_the_engines_steps(maze, max_steps):
    task = make_task(maze, "complex_q", 120, max_steps)
    assert len({measure_throughput(task, 45, lanes)[1] for lanes in (None, 8, 32)}) == 1
