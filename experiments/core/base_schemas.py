"""Base classes of the API's responses and query parameters."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, WithJsonSchema

from agents.validation import Strict

# NumPy arrays, serialized without a Python object per number. NaN becomes null.
IntegerArray = Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "integer"}})]
FloatArray = Annotated[
    Any,
    WithJsonSchema({"type": "array", "items": {"anyOf": [{"type": "number"}, {"type": "null"}]}}),
]


class ResponseModel(BaseModel):
    """A response of the API. Its OpenAPI schema comes from these fields."""

    model_config = ConfigDict(use_attribute_docstrings=True, serialize_by_alias=True)


def to_json_number(value: Any) -> float | None:
    """Return `value` as a float, or None for NaN and infinity, which JSON lacks."""
    return float(value) if math.isfinite(value) else None


class QueryParams(Strict):
    """Query parameters. `extend_schema(parameters=[Model])` documents them."""

    model_config = ConfigDict(strict=False)  # They arrive as text.
