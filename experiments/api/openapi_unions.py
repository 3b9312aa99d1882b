"""A spec's `agent` and `environment` in the OpenAPI schema, from the models that validate them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_pascal

from agents.environments import BUILTIN_ENVIRONMENTS, ENVIRONMENT_KINDS
from agents.environments.catalog import MAX_VERSION
from agents.learners import get_algorithms
from agents.validation import Schema
from experiments.api.openapi import COMPONENT_REF_PREFIX
from experiments.catalog.saved_environments import (
    CreateEnvironmentRequest,
    EnvironmentRequest,
    UpdateEnvironmentRequest,
)
from experiments.specs import ExperimentSpec

# Their `agent` and `environment` accept any object, which the model for its tag then validates.
_MODELS_WITH_UNIONS = (
    ExperimentSpec,
    CreateEnvironmentRequest,
    UpdateEnvironmentRequest,
    EnvironmentRequest,
)
_EXAMPLE_SPEC = {
    "environment": {"name": "ring-8"},
    "agent": {"algorithm": "complex_q"},
    "trials": 10,
}


def add_union_schemas(result: Schema, **_: Any) -> Schema:
    components = result["components"]["schemas"]
    learners = {name: algorithm.parameters for name, algorithm in get_algorithms().items()}
    components["Agent"] = _build_union_schema(components, learners, "algorithm", "Agent")
    components["WholeEnvironment"] = _build_union_schema(
        components, ENVIRONMENT_KINDS, "kind", "Environment"
    )
    components["NamedEnvironment"] = _build_named_environment_schema(
        [components[_format_component_name(kind, "Environment")] for kind in ENVIRONMENT_KINDS]
    )
    components["Environment"] = {
        "oneOf": [_build_ref("NamedEnvironment"), _build_ref("WholeEnvironment")]
    }
    for name, algorithm in get_algorithms().items():
        components[_format_component_name(name, "Agent")]["description"] = algorithm.description
    for model in _MODELS_WITH_UNIONS:
        properties = components[model.__name__]["properties"]
        for field in properties.keys() & {"agent", "environment"}:
            description = properties[field]["description"]
            properties[field] = _build_ref(field.title()) | {"description": description}
    components[ExperimentSpec.__name__]["examples"] = [_EXAMPLE_SPEC]
    return result


def _build_union_schema(
    components: Schema, models: Mapping[str, type[BaseModel]], tag: str, suffix: str
) -> Schema:
    """Name each component by its `tag` value, since two plug-ins may use the same class name."""
    names = {value: _format_component_name(value, suffix) for value in models}
    for value, name in names.items():
        schema = models[value].model_json_schema(
            ref_template=COMPONENT_REF_PREFIX + name + "{model}"
        )
        components.update(
            {name + key: definition for key, definition in schema.pop("$defs", {}).items()}
        )
        components[name] = schema | {"title": value, "required": [tag, *schema.get("required", ())]}
    mapping = {value: COMPONENT_REF_PREFIX + name for value, name in names.items()}
    return {
        "oneOf": [*map(_build_ref, names.values())],
        "discriminator": {"propertyName": tag, "mapping": mapping},
    }


def _build_named_environment_schema(kinds: list[Schema]) -> Schema:
    options: dict[str, list[Schema]] = {}
    for kind in kinds:
        for name, option in kind["properties"].items():
            # An omitted option comes from the named environment.
            option = {key: value for key, value in option.items() if key != "default"}
            if option not in options.setdefault(name, []):
                options[name].append(option)
    return {
        "type": "object",
        "description": "A built-in or saved environment, with optional overrides of its options.",
        "properties": {
            "name": {"type": "string", "examples": list(BUILTIN_ENVIRONMENTS)},
            "version": {
                "description": "A saved environment's version. The default is the latest.",
                "type": ["integer", "null"],
                "minimum": 1,
                "maximum": MAX_VERSION,
            },
            **{
                name: schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
                for name, schemas in options.items()
            },
        },
        "required": ["name"],
        "additionalProperties": False,
    }


def _format_component_name(value: str, suffix: str) -> str:
    return to_pascal(value) + suffix


def _build_ref(name: str) -> Schema:
    return {"$ref": COMPONENT_REF_PREFIX + name}
