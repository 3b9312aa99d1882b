import json

import pytest

from agents.environments import BUILTIN_ENVIRONMENTS
from experiments.models import Experiment, StoredEnvironment, TrialSet
from tests.support.api import TINY_SPEC


def test_defaults_are_filled_in(owner):
    minimal = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}}
    response = owner.post("experiments/", minimal)
    experiment = response.json()
    assert response.status_code == 201
    assert response["Location"] == f"/api/v1/experiments/{experiment['id']}/"
    spec = experiment["spec"]
    budget = spec["trials"], spec["episodes"], spec["max_steps"], spec["seed"]
    assert budget == (100, 1000, 50_000, 0)
    assert spec["agent"]["alpha"] == 0.25
    assert spec["environment"]["sensor"] == "walls4"
    assert (experiment["status"], experiment["owner"]) == ("queued", "owner")
    assert experiment["optimal_steps"] == 8
    assert experiment["summary"] is None
    assert experiment["progress"]["waiting_for"].startswith("No worker is running")


@pytest.mark.parametrize(
    "environment",
    [
        *({"name": name} for name in BUILTIN_ENVIRONMENTS),
        {"kind": "maze", "layout": ["S..", "..G"]},
    ],
    ids=str,
)
def test_resolved_spec_identifies_same_trials(owner, environment):
    # complex_q would need an explicit `reward_offset` where rewards are negative.
    first = owner.submit_experiment(environment=environment, agent={"algorithm": "q_learning"})
    resubmitted = owner.submit_experiment(**first["spec"])
    assert resubmitted["spec"] == first["spec"]
    assert TrialSet.objects.count() == 1


@pytest.mark.parametrize(
    ("overrides", "field", "allowed"),
    [
        ({"trails": 3}, "trails", "trials"),
        ({"trials": "3"}, "trials", "an integer ≥ 1"),
        ({"trials": True}, "trials", "an integer ≥ 1"),
        ({"trials": 2**70}, "trials", "≤ 100000"),
        ({"trials": 100_000, "episodes": 1_000_000}, "trials", "≤ 500"),
        ({"seed": 2**53}, "seed", "≤ 9007199254740991"),
        ({"tags": ["a", 1]}, "tags.1", "text"),
        ({"agent": {"algorithm": "complex_q", "alpha": float("nan")}}, "agent.alpha", "a number"),
        ({"agent": {"algorithm": "complex_q", "alpha": 2}}, "agent.alpha", "≤ 1"),
        ({"agent": {"algorithm": "complex_q", "alhpa": 0.1}}, "agent.alhpa", "alpha"),
        ({"agent": {"algorithm": "complexq"}}, "agent.algorithm", "complex_q"),
        ({"agent": {}}, "agent.algorithm", "complex_q"),
        ({"environment": {"name": "ring8"}}, "environment.name", "ring-8"),
        ({"environment": {"name": "ring-8", "sensor": "x"}}, "environment.sensor", "walls8"),
        ({"environment": {"kind": "maze", "layout": "S?G"}}, "environment.layout", "#"),
    ],
    ids=str,
)
def test_invalid_spec_names_field_and_stores_nothing(owner, overrides, field, allowed):
    response = owner.post_text("experiments/", json.dumps(TINY_SPEC | overrides))
    assert response.status_code == 400
    (error,) = response.json()["errors"]
    assert error["field"] == field
    assert allowed in error["allowed"]
    assert not any(model.objects.exists() for model in (Experiment, TrialSet, StoredEnvironment))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        ("null", "should be an object"),
        ("[]", "should be an object"),
        ("", "is required"),
        ('{"trials": 1, "trials": 2}', "given twice"),
        ('{"name": "a\\u0000"}', "NUL"),
        ('{"tags": ["\\ud800"]}', "lone surrogate"),
        ('{"\\ud800": 1}', "lone surrogate"),
        ("[" * 40 + "]" * 40, "nest at most"),
        ("[" * 100_000, "nest at most"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_malformed_body_error_names_cause(owner, text, cause):
    response = owner.post_text("experiments/", text)
    assert response.status_code == 400
    assert cause in response.json()["message"]


def test_unicode_metadata_round_trips(owner):
    metadata = {"name": "階層化 🧭", "tags": ["مرحبا", "שלום"], "notes": "=1+1\r\n<b>'; --"}
    assert metadata.items() <= owner.get_experiment(owner.submit_experiment(**metadata)).items()


def test_retry_with_same_key_creates_one_experiment(owner, create_user):
    key = {"HTTP_IDEMPOTENCY_KEY": "once"}
    first, retry = (owner.post("experiments/", TINY_SPEC, **key) for _ in range(2))
    assert (retry.status_code, retry.json()["id"]) == (201, first.json()["id"])
    assert owner.post("experiments/", TINY_SPEC | {"seed": 1}, **key).status_code == 409
    assert (
        create_user("other").post("experiments/", TINY_SPEC, **key).json()["id"]
        != first.json()["id"]
    )
    assert Experiment.objects.count() == 2


def test_rejected_request_does_not_consume_key(owner):
    key = {"HTTP_IDEMPOTENCY_KEY": "once"}
    assert owner.post("experiments/", TINY_SPEC | {"trials": 0}, **key).status_code == 400
    assert owner.post("experiments/", TINY_SPEC, **key).status_code == 201
