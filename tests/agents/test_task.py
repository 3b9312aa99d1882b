import subprocess
import sys

import pytest

from agents.errors import SpecError
from agents.learners import parse_agent
from agents.task import Evaluation
from tests.support.learners import make_task

HIERARCHY = "hierarchical_complex_q"
LARGE_MAZE = {
    "kind": "maze",
    "layout": ["S" + "." * 98 + "G"] + ["." * 100] * 99,
    "sensor": "position",
}


def get_field_error(call, *arguments):
    with pytest.raises(SpecError) as error:
        call(*arguments)
    return error.value.problems[0]


@pytest.mark.parametrize(
    ("agent", "field", "expected_message"),
    [
        ("complex_q", "", "object"),
        ({}, "algorithm", "required"),
        ({"algorithm": "complexq"}, "algorithm", "did you mean 'complex_q'"),
        ({"algorithm": ["complex_q"]}, "algorithm", "unknown"),
        ({"algorithm": "complex_q", "alpah": 1}, "alpah", "did you mean 'alpha'"),
        ({"algorithm": "complex_q", "temperature": 0}, "temperature", "greater"),
        ({"algorithm": HIERARCHY, "subgoals": [[5], []]}, "subgoals.1", "at least 1"),
        ({"algorithm": HIERARCHY, "subgoals": [5]}, "subgoals.0", "list"),
    ],
)
def test_invalid_agent_is_rejected_by_field(agent, field, expected_message):
    field_error = get_field_error(parse_agent, agent)
    assert field_error.field == field
    assert expected_message in field_error.message


@pytest.mark.parametrize(
    ("environment", "algorithm", "options", "field", "expected_message"),
    [
        (
            "ring-8",
            HIERARCHY,
            {"subgoals": [[5], [5, 15]]},
            "agent.subgoals.1",
            "never observes 15",
        ),
        ("ring-8", "hq_learning", {"max_steps": 10**9}, "agent.algorithm", "max_steps is"),
        (LARGE_MAZE, HIERARCHY, {"subagents": 1000}, "agent", "MiB a trial"),
        (
            LARGE_MAZE,
            HIERARCHY,
            {"subagents": 200},
            "agent",
            "MiB a trial",
        ),  # Each table alone fits.
        (LARGE_MAZE, "complex_q", {"history": 16}, "agent.history", "too large"),
        (
            "ring-8",
            "complex_q",
            {"evaluation": Evaluation(every=31)},
            "evaluation.every",
            "more than",
        ),
    ],
)
def test_incompatible_task_is_rejected_by_field(
    environment, algorithm, options, field, expected_message
):
    field_error = get_field_error(
        make_task(environment, algorithm, **options).validate_compatibility
    )
    assert field_error.field == field
    assert expected_message in field_error.message


def test_a_subgoal_may_name_an_observation_by_number_or_as_text():
    learner = make_task("aliased-25", HIERARCHY, subgoals=[[5, 10], ["5", "10"]]).create_learner()
    first, second = learner.subgoals()
    assert first == second


def test_checking_a_task_does_not_import_numba():
    program = (
        "import sys; from agents import environments as e, learners as l, task\n"
        "for name in l.get_algorithms():\n"
        "    agent = l.parse_agent({'algorithm': name})\n"
        "    task.Task(e.resolve({'name': 'ring-8'}), agent, 9, 9, 0).validate_compatibility()\n"
        "assert not {'numba', 'llvmlite'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
