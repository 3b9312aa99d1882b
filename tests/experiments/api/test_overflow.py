"""No response contains NaN or Infinity, or violates its schema, whatever a learner's values."""

import jsonschema
import numpy as np
import orjson
import pytest

from tests.support.api import run_queued_work
from tests.support.results import make_trial_results, store_experiment

MAX_FLOAT = np.finfo(float).max


@pytest.fixture
def get_json(owner):
    """GET a route, parse it with NaN and Infinity rejected, and validate it against its schema."""
    schema = owner.get("schema/").json()

    def get_response(route, query="", **parameters):
        response = owner.get(f"{route.format(**parameters)}?{query}")
        assert response.status_code in (200, 202) or "not finite" in response.text
        if response.streaming:
            return [orjson.loads(line) for line in response.getvalue().splitlines()]
        responses = schema["paths"][f"/api/v1/{route}"]["get"]["responses"]
        body = orjson.loads(response.content)
        jsonschema.Draft202012Validator(
            schema | responses[str(response.status_code)]["content"]["application/json"]["schema"]
        ).validate(body)
        return body

    return get_response


def get_all_results(get_json, first_id, second_id, metric):
    for route in ("experiments/", "experiments/{id}/", "experiments/{id}/trials/"):
        get_json(route, id=first_id)
    get_json("experiments/{id}/episodes/", id=first_id)
    get_json(
        "experiments/{id}/curve/", f"metric={metric}&iqm=true&smooth=2&singles=0-1", id=first_id
    )
    get_json("experiments/{id}/summary/", f"metric={metric}&threshold=1", id=first_id)
    get_json("compare/", f"ids={first_id},{second_id}&metric={metric}")
    get_json("experiments/{id}/export.jsonl", "table=trials", id=first_id)
    return get_json("experiments/{id}/export.jsonl", id=first_id)


@pytest.mark.parametrize(
    "values", [(np.nan, 1), (np.inf, -np.inf), (MAX_FLOAT, -MAX_FLOAT), (MAX_FLOAT, MAX_FLOAT)]
)
def test_overflowed_custom_metric_gives_valid_json(owner, get_json, values):
    """A plug-in may record anything in its custom metrics."""
    results = make_trial_results(trials=6, episodes=20)
    for result in results[:4]:
        result.custom_metrics[0, -5:] = values[result.index % 2]
    overflowed, finite = (
        store_experiment(owner, results),
        store_experiment(owner, make_trial_results(6, 20, seed=1)),
    )
    assert overflowed.status == "succeeded"
    rows = get_all_results(get_json, overflowed.pk, finite.pk, "subagents")
    assert rows[19]["subagents"] == (values[0] if np.isfinite(values[0]) else None)


def test_extreme_spec_gives_valid_json(transactional_db, owner, get_json):
    environment = {"name": "ring-8", "goal_reward": -1e12, "step_reward": 1e12}
    agent = {"algorithm": "complex_q", "alpha": 1, "gamma": 1, "traces": 256, "temperature": 1e-9}
    agent |= {"reward_offset": 0, "reward_scale": 1}
    first_id, second_id = (
        owner.run_experiment(environment=environment, agent=agent, max_steps=200, seed=seed)["id"]
        for seed in (0, 1)
    )
    assert (
        max(abs(row["return"]) for row in get_all_results(get_json, first_id, second_id, "return"))
        > 1e14
    )
    replay = "experiments/{id}/trials/{trial}/episodes/{episode}/replay/"
    get_json(replay, id=first_id, trial=0, episode=19)
    run_queued_work()
    replayed = get_json(replay, id=first_id, trial=0, episode=19)
    assert replayed["status"] == "succeeded", replayed
