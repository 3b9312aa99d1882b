"""Forms that build the JSON body of an API request, and show its errors beside their fields."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from django.http import HttpRequest

from agents.environments import describe_grid
from agents.errors import FieldError, SpecError
from agents.task import Evaluation
from experiments.catalog.resolver import resolve_environment
from experiments.core import json_input
from experiments.core.errors import ConflictError, PreconditionFailedError
from experiments.core.metadata import Metadata
from experiments.specs import ExperimentSpec, Submission
from experiments.web.forms import curl
from experiments.web.forms.defaults import flatten_spec
from experiments.web.forms.fields import ABSENT, FormField, bind_fields, build_fields
from experiments.web.forms.sections import (
    AgentSection,
    EnvironmentSection,
    Section,
    SelectorSection,
    assign_errors,
)
from experiments.web.view_helpers import is_submission, run_form_once


class SpecForm:
    """A form bound to the POST data or, without any, to `initial`, an API request body."""

    conflict_field = ""  # The field that a plain ConflictError is assigned to.

    def __init__(self, request: HttpRequest, initial: Mapping[str, Any]) -> None:
        self.request = request
        self.is_submitted = is_submission(request)
        self.post_data = post_data = request.POST.dict() if request.method == "POST" else None
        self.errors: list[FieldError] = []
        if post_data is None:
            self.environment = EnvironmentSection.from_spec(initial.get("environment", {}))
        else:
            self.environment = EnvironmentSection.from_post(post_data, request.FILES.get("file"))
        self.sections: list[Section] = [self.environment]
        self.build_sections(initial)
        self.body = self.build_body()

    def build_sections(self, initial: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def build_body(self) -> dict[str, Any]:
        raise NotImplementedError

    def add_section(self, fields: list[FormField], initial: Mapping[str, Any]) -> Section:
        section = Section(fields)
        if self.post_data is None:
            section.set_values(initial)
        else:
            bind_fields(fields, self.post_data)
        self.sections.append(section)
        return section

    def call_with_body[T](self, callback: Callable[[dict[str, Any]], T]) -> T | None:
        """Return `callback(self.body)`, or None after recording errors in `self.errors`."""
        try:
            if not self.errors:
                json_input.check_storable(self.body)
                return callback(self.body)
        except SpecError as error:
            self.errors += error.problems
        except PreconditionFailedError:
            raise
        except ConflictError as error:
            field_name = self.conflict_field if type(error) is ConflictError else ""
            self.errors.append(FieldError(field_name, str(error)))
        return None

    def submit_once(self, callback: Callable[[dict[str, Any]], int]) -> int | None:
        return self.call_with_body(
            lambda body: run_form_once(self.request, body, lambda: callback(body))
        )

    def map_error_to_input(self, error: FieldError) -> FieldError:
        """Return `error` with the name of the input instead of the path in the body."""
        return error

    @property
    def fields(self) -> list[FormField]:
        selectors = [
            section.selector for section in self.sections if isinstance(section, SelectorSection)
        ]
        return [*selectors, *(field for section in self.sections for field in section.fields)]

    def serialize_feedback(self) -> str:
        """Return, by field name, what form.js updates after each validation."""
        return json.dumps(
            {
                field.name: {
                    "error": field.error,
                    "placeholder": field.placeholder,
                    "isOverridden": field.is_overridden,
                }
                for field in self.fields
            }
        )

    def build_context(self, api_path: str, method: str = "POST") -> dict[str, Any]:
        """Return the template context. `method` and `api_path` are the equivalent API request."""
        assign_errors(list(map(self.map_error_to_input, self.errors)), self.fields)
        url = self.request.build_absolute_uri(f"/api/v1/{api_path}")
        is_large = any(field.is_large for field in self.fields)
        context = {
            "form": self,
            "is_submitted": self.is_submitted,
            "curl": None if is_large else curl.format_curl_command(method, url, self.body),
        }
        with suppress(SpecError):
            context["picture"] = describe_grid(
                resolve_environment(self.environment.parse_values([]))
            )
        return context


class ExperimentForm(SpecForm):
    def build_sections(self, initial: Mapping[str, Any]) -> None:
        if self.post_data is None:
            self.agent = AgentSection.from_spec(initial.get("agent", {}))
        else:
            self.agent = AgentSection.from_post(self.post_data)
        self.sections.append(self.agent)
        self.metadata = self.add_section(build_fields(Metadata), initial)
        excluded = [*Metadata.model_fields, "environment", "agent", "evaluation"]
        self.budget = self.add_section(build_fields(ExperimentSpec, exclude=excluded), initial)
        evaluation = build_fields(Evaluation, "evaluation")
        for field in evaluation:
            field.default, field.label = ABSENT, field.name
        self.evaluation = self.add_section(evaluation, initial.get("evaluation") or {})

    def build_body(self) -> dict[str, Any]:
        return {**self.metadata.parse_values(self.errors), **self.build_experiment_spec()}

    def show_resolved_values(self, submission: Submission) -> None:
        settings = flatten_spec(submission.build_resolved_spec())
        for field in self.fields:
            if field.is_automatic and field.is_blank:
                field.resolved = settings.get(field.name, ABSENT)

    def build_experiment_spec(self) -> dict[str, Any]:
        evaluation = self.evaluation.parse_values(self.errors)
        return {
            "environment": self.environment.parse_values(self.errors),
            "agent": self.agent.parse_values(self.errors),
            **self.budget.parse_values(self.errors),
            **({"evaluation": evaluation} if evaluation else {}),
        }
