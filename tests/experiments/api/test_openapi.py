import re
from dataclasses import replace
from typing import Literal

import jsonschema
import pytest
from django.core.management import call_command
from drf_spectacular.generators import SchemaGenerator
from pydantic import BaseModel

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.learners import AgentParameters, Learner, get_algorithms
from experiments.api import openapi_unions
from experiments.api.openapi_names import COMPONENT_NAMES
from tests.support.api import TINY_SPEC

AGENT = {"algorithm": "q_learning"}  # Unlike complex_q, it accepts negative rewards.


@pytest.fixture
def schema(client):
    return client.get("/api/v1/schema/").json()


def list_operations(schema):
    return [operation for methods in schema["paths"].values() for operation in methods.values()]


def is_valid_spec(schema, spec):
    spec_schema = schema | {"$ref": "#/components/schemas/ExperimentSpec"}
    return jsonschema.Draft202012Validator(spec_schema).is_valid(spec)


def test_schema_is_valid_without_warnings(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")


def test_every_operation_is_fully_documented(schema):
    ids = [operation["operationId"] for operation in list_operations(schema)]
    assert len(set(ids)) == len(ids)
    assert {"list_experiments", "create_experiment", "cancel_experiment", "get_me"} <= set(ids)
    assert schema["components"]["securitySchemes"] == {
        "token": {"type": "http", "scheme": "bearer"}
    }
    for operation in list_operations(schema):
        assert operation["summary"], operation["operationId"]
        assert operation["security"] == [{"token": []}]
        assert {"400", "401", "429", "503"} < operation["responses"].keys()
    referenced = set(re.findall(r"#/components/schemas/(\w+)", str(schema)))
    assert referenced <= schema["components"]["schemas"].keys()


def test_no_two_models_share_a_component(schema):
    """The generator would silently describe both by the first."""

    def list_subclasses(model):
        return {model}.union(*map(list_subclasses, model.__subclasses__()))

    names = [
        COMPONENT_NAMES.get(model.__name__, model.__name__)
        for model in list_subclasses(BaseModel)
        if model.__module__.startswith("experiments.")
    ]
    names = [name for name in names if name in schema["components"]["schemas"]]
    assert [name for name in names if names.count(name) > 1] == []


def test_components_keep_published_names(schema):
    """Renaming a model without updating `COMPONENT_NAMES` would rename its component."""
    assert set(COMPONENT_NAMES.values()) <= schema["components"]["schemas"].keys()


@pytest.mark.parametrize(
    ("overrides", "is_valid"),
    [
        *(({"agent": {"algorithm": name}}, True) for name in get_algorithms()),
        *(({"environment": {"name": name}, "agent": AGENT}, True) for name in BUILTIN_ENVIRONMENTS),
        *(
            ({"environment": entry.definition, "agent": AGENT}, True)
            for entry in BUILTIN_ENVIRONMENTS.values()
        ),
        ({"environment": {"name": "ring-8", "slip": 0.1}}, True),
        ({"environment": {"name": "ring-8", "slip": 2}}, False),
        ({"environment": {"name": "ring-8", "slop": 0.1}}, False),
        ({"environment": {"layout": "S.G"}}, False),
        ({"environment": {"kind": "maze"}}, False),
        ({"agent": {}}, False),
        ({"agent": {"algorithm": "complex_q", "alpha": 2}}, False),
        ({"agent": {"algorithm": "complex_q", "grow_every": 5}}, False),
    ],
)
def test_schema_and_service_accept_same_specs(schema, owner, overrides, is_valid):
    assert is_valid_spec(schema, TINY_SPEC | overrides) is is_valid
    assert owner.post("experiments/", TINY_SPEC | overrides).status_code == (
        201 if is_valid else 400
    )


def test_registered_learner_joins_agent_union(monkeypatch):
    class CustomLearner(Learner):
        class Parameters(AgentParameters):
            algorithm: Literal["custom"] = "custom"
            strength: int = 1

    algorithms = {
        **get_algorithms(),
        "custom": replace(get_algorithms()["random"], learner=CustomLearner),
    }
    monkeypatch.setattr(openapi_unions, "get_algorithms", lambda: algorithms)
    schema = SchemaGenerator().get_schema(public=True)
    assert is_valid_spec(schema, TINY_SPEC | {"agent": {"algorithm": "custom", "strength": 2}})
    assert not is_valid_spec(
        schema, TINY_SPEC | {"agent": {"algorithm": "custom", "strength": "2"}}
    )
