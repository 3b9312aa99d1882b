from dataclasses import fields, replace

import pytest

from agents.conformance.checks import _hash_result
from agents.run import run_trials
from agents.task import Evaluation, TrialResult
from tests.support.learners import make_task


@pytest.mark.parametrize("name", [field.name for field in fields(TrialResult)[1:]])
def test_result_hash_covers_every_array(name):
    task = make_task("tiger", "hierarchical_complex_q", evaluation=Evaluation(every=10))
    (result,) = run_trials(task, [0])
    changed_result = replace(result, **{name: getattr(result, name) + 1})
    assert _hash_result(changed_result) != _hash_result(result)
