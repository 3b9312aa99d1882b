"""docs/reference/parameters.md, from the models that validate a spec."""

import json
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from agents.environments import BUILTIN_ENVIRONMENTS, ENVIRONMENT_KINDS
from agents.learners import AgentParameters, get_algorithms, registry
from agents.validation import Schema, describe_schema, get_json_schema
from experiments.specs import ExperimentSpec

_HEADINGS = ("Field", "Default", "Allowed", "Meaning")
_INTRODUCTION = """# Parameters

Every field of an experiment's spec. `GET algorithms/` and `GET schema/` give the same as JSON
schemas, with those of a lab's plug-ins. [Limits](limits.md) has the bounds on whole experiments.

This page is generated from the models that validate a spec:
`./lab reference > docs/reference/parameters.md`."""


def render_parameter_reference() -> str:
    return "\n\n".join(_render_blocks())


def _render_blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield "## The experiment"
    yield from _render_model_tables(ExperimentSpec)

    yield "## Agents"
    yield "Every `agent` has these, beside the parameters of its algorithm."
    yield from _render_model_tables(AgentParameters)
    for name, algorithm in get_algorithms().items():
        if algorithm.learner in registry.BUILTIN_LEARNERS:
            yield f"### `{name}`"
            yield algorithm.description
            yield from _render_model_tables(
                algorithm.parameters, tuple(AgentParameters.model_fields)
            )

    yield "## Environments"
    yield "Give a `name`, with any options of its kind laid over it, or a `kind` and its fields."
    builtin_rows = [
        (f"`{name}`", f"`{builtin.definition['kind']}`", builtin.description)
        for name, builtin in BUILTIN_ENVIRONMENTS.items()
    ]
    yield _render_table(("Built-in name", "Kind", "What it is"), builtin_rows)
    for kind, model in ENVIRONMENT_KINDS.items():
        yield f"### `{kind}`"
        yield get_json_schema(model)["description"]
        yield from _render_model_tables(model, ("kind",))


def _render_model_tables(
    model: type[BaseModel], omitted_fields: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield a table of the fields of `model`, then one for each nested model."""
    schema = get_json_schema(model)
    if rows := _build_field_rows(schema, omitted_fields):
        yield _render_table(_HEADINGS, rows)
    for name, nested_schema in schema.get("$defs", {}).items():
        yield f"Each {name.lower()} is an object:"
        yield _render_table(_HEADINGS, _build_field_rows(nested_schema))


def _build_field_rows(
    schema: Schema, omitted_fields: tuple[str, ...] = ()
) -> list[tuple[str, ...]]:
    return [
        (
            f"`{name}`",
            f"`{json.dumps(field['default'])}`"
            if "default" in field
            else "required"
            if name in schema.get("required", ())
            else "derived",
            describe_schema(field),
            field.get("description", ""),
        )
        for name, field in schema["properties"].items()
        if name not in omitted_fields
    ]


def _render_table(headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    def format_row(cells: tuple[str, ...]) -> str:
        return f"| {' | '.join(map(_escape_cell, cells))} |"

    return "\n".join([format_row(headings), "|---" * len(headings) + "|", *map(format_row, rows)])


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
