"""The OpenAPI defaults of every operation: its id, summary and error responses."""

import re
from itertools import pairwise
from typing import Any

from drf_spectacular import openapi
from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.plumbing import ResolvedComponent

from agents.validation import Schema

API_PREFIX = "/api/v1/"
COMPONENT_REF_PREFIX = "#/components/schemas/"

_VERBS_BY_METHOD = {"GET": "get", "POST": "create", "PATCH": "update", "DELETE": "delete"}
_ERROR_DESCRIPTIONS = {
    400: "A field or parameter is invalid. `errors` lists them with their allowed values.",
    401: "The token is missing, unknown or revoked, or its user is disabled.",
    403: "The token is read-only, or the resource belongs to another user.",
    404: "The resource does not exist or is deleted.",
    409: "The request is valid, but conflicts with the resource's current state.",
    412: "`If-Match` does not list the current ETag. Nothing was changed.",
    413: "The body is too large.",
    414: "The URL is too long.",
    429: "Too many requests, or too many invalid tokens.",
    431: "The headers are too large.",
    503: "The service is busy or its database is unavailable.",
    507: "The lab's disk is full.",
}
_WRITE_ONLY_STATUSES = (403, 413)
_RETRY_AFTER_HEADER = {
    "description": "Seconds to wait.",
    "required": True,
    "schema": {"type": "integer"},
}


class AutoSchema(openapi.AutoSchema):
    def get_operation(self, *arguments: Any, **options: Any) -> Schema | None:
        if operation := super().get_operation(*arguments, **options):
            errors = self._build_error_responses()
            if all(
                parameter["name"] != "If-Match" for parameter in operation.get("parameters", ())
            ):
                del errors["412"]
            operation["responses"] = dict(sorted((errors | operation["responses"]).items()))
            for parameter in operation.get("parameters", ()):
                parameter["schema"] = _remove_null_type(parameter["schema"])
            if "multipart/form-data" in operation.get("requestBody", {}).get("content", ()):
                operation["requestBody"]["required"] = True
        return operation

    def get_operation_id(self) -> str:
        """Return an id such as list_experiments, get_experiment_curve or cancel_experiment."""
        parts = re.findall(r"[^/.]+", self.path.removeprefix(API_PREFIX))
        *parents, last = [
            _singularize_noun(part) if following.startswith("{") and part.endswith("s") else part
            for part, following in pairwise([*parts, ""])
            if not part.startswith("{")
        ]
        if self.method == "POST" and parents:
            words = [last, *map(_singularize_noun, parents)]
        elif self.method == "GET" and last.endswith("s"):
            words = ["list", *parents, last]
        else:
            words = [_VERBS_BY_METHOD[self.method], *parents, _singularize_noun(last)]
        return "_".join(words).replace("-", "_")

    def get_summary(self) -> str:
        return self._split_docstring()[0]

    def get_description(self) -> str:
        return self._split_docstring()[1]

    def _is_list_view(self, serializer: Any = None) -> bool:
        """A `list` method responds with the object that it declares, never with an array."""
        return False

    def _split_docstring(self) -> list[str]:
        return [*re.split(r"(?<=\.)\s+", super().get_description(), maxsplit=1), ""]

    def _build_error_responses(self) -> Schema:
        # That module imports DRF's views, which import this class.
        from experiments.api.errors import ErrorResponse

        content = {
            "application/json": {"schema": self.resolve_serializer(ErrorResponse, "response").ref}
        }
        return {
            str(status): {"description": description, "content": content}
            | ({"headers": {"Retry-After": _RETRY_AFTER_HEADER}} if status in (429, 503) else {})
            for status, description in _ERROR_DESCRIPTIONS.items()
            if self.method != "GET" or status not in _WRITE_ONLY_STATUSES
        }


class DirectionalPydanticExtension(PydanticExtension):
    """Uses a request model's validation schema; the base class always uses serialization."""

    priority = 1

    def map_serializer(self, auto_schema: openapi.AutoSchema, direction: str) -> Schema:
        schema = self.target.model_json_schema(
            ref_template=COMPONENT_REF_PREFIX + "{model}",
            mode="validation" if direction == "request" else "serialization",
        )
        for name, definition in schema.pop("$defs", {}).items():
            component = ResolvedComponent(name, ResolvedComponent.SCHEMA, definition, name)
            auto_schema.registry.register_on_missing(component)
        return schema


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = "experiments.api.authentication.BearerTokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: openapi.AutoSchema) -> Schema:
        return {"type": "http", "scheme": "bearer"}


def filter_api_endpoints(endpoints: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Exclude the endpoints outside `API_PREFIX`."""
    return [endpoint for endpoint in endpoints if endpoint[0].startswith(API_PREFIX)]


def _singularize_noun(noun: str) -> str:
    return re.sub("ies$", "y", noun).removesuffix("s")


def _remove_null_type(schema: Schema) -> Schema:
    """Remove null from `schema`: a query string expresses it by omitting the parameter."""
    schema = {key: value for key, value in schema.items() if value is not None}
    options = [option for option in schema.pop("anyOf", ()) if option != {"type": "null"}]
    return schema | ({"anyOf": options} if len(options) > 1 else dict(*options))
