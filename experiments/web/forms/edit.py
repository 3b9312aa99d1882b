"""Forms that edit a stored resource, and so can be stale when they are saved.

A stale save changes nothing. The form comes back with the newer value in each field that the user
did not edit, and with the current ETag, so that saving again overwrites only what was edited.
"""

from collections.abc import Callable, Mapping
from textwrap import shorten
from typing import Any

from django.http import HttpRequest

from agents.errors import FieldError, SpecError
from experiments.api.request_parsing import get_request_user
from experiments.catalog import lookups, saved_environments
from experiments.catalog.saved_environments import CreateEnvironmentRequest
from experiments.core import etags
from experiments.core.errors import PreconditionFailedError
from experiments.core.metadata import Metadata
from experiments.models import Experiment, SavedEnvironment, Study
from experiments.web.forms.base import SpecForm
from experiments.web.forms.defaults import omit_environment_defaults
from experiments.web.forms.fields import ABSENT, bind_fields, build_fields, parse_scalar
from experiments.web.forms.sections import EnvironmentSection, Section, assign_errors
from experiments.web.view_helpers import is_submission, run_form_once


class MetadataForm(Section):
    """The name, tags and notes of an experiment or a study."""

    def __init__(self, request: HttpRequest, resource: Experiment | Study) -> None:
        super().__init__(build_fields(Metadata))
        self.request, self.resource = request, resource
        self.is_posted, self.is_stale = request.method == "POST", False
        self.etag = request.POST.get("etag") or etags.compute_metadata_etag(resource)
        for field in self.fields:
            field.original = getattr(resource, field.key)
            field.text = field.format_value(field.original)
            if field.name in request.POST:
                bind_fields([field], request.POST.dict())

    def save_metadata(self, update: Callable[[dict[str, Any], str], Experiment | Study]) -> bool:
        """Call `update(body, if_match)` if the form was submitted, and return whether it saved."""
        if not is_submission(self.request):
            return False
        errors: list[FieldError] = []
        body = {field.key: field.default for field in self.fields} | self.parse_values(errors)
        try:
            if not errors:
                run_form_once(self.request, body, lambda: update(body, self.etag).pk)
                return True
        except SpecError as error:
            errors += error.problems
        except PreconditionFailedError:
            errors += self._merge_stored_values()
        assign_errors(errors, self.fields)
        return False

    def _merge_stored_values(self) -> list[FieldError]:
        """Return an error for each field that both saves changed."""
        self.resource.refresh_from_db(fields=list(Metadata.model_fields))
        self.is_stale, self.etag = True, etags.compute_metadata_etag(self.resource)
        errors = []
        for field in self.fields:
            stored_value = getattr(self.resource, field.key)
            stored_text = field.format_value(stored_value)
            if field.original is not ABSENT and field.has_text(field.format_value(field.original)):
                field.text = stored_text
            elif stored_value != field.original and not field.has_text(stored_text):
                message = f"saving again replaces “{shorten(stored_text, 200, placeholder='…')}”"
                errors.append(FieldError(field.name, message))
            field.original = stored_value
        return errors


class EnvironmentForm(SpecForm):
    metadata_keys: tuple[str, ...] = ("name", "description")
    conflict_field = "name"

    def build_sections(self, initial: Mapping[str, Any]) -> None:
        self.metadata = self.add_section(
            build_fields(CreateEnvironmentRequest, only=self.metadata_keys), initial
        )
        if (file := self.request.FILES.get("file")) and not self.environment.file_error:
            for field in self.metadata.fields:
                if field.name == "name" and field.is_blank:
                    field.text = saved_environments.derive_name(file.name or "")

    def build_body(self) -> dict[str, Any]:
        environment = self.environment.parse_values(self.errors)
        return {**self.metadata.parse_values(self.errors), "environment": environment}


class EnvironmentEditForm(EnvironmentForm):
    metadata_keys = ("description",)

    def __init__(self, request: HttpRequest, saved: SavedEnvironment) -> None:
        """`saved` is the version to start from, which need not be the latest."""
        # Read first: the ETag must not cover a version saved while the fields are being built.
        latest = lookups.get_saved_environment(saved.name)
        super().__init__(request, _get_initial_values(saved) if request.method != "POST" else {})
        self.name = saved.name
        self.newer_version: SavedEnvironment | None = None
        self.etag = request.POST.get("etag") or etags.compute_environment_etag(latest)
        self.base_version = parse_scalar(request.POST.get("base_version", str(latest.version)))

    def build_body(self) -> dict[str, Any]:
        return {"description": "", **super().build_body()}

    def save_version(self) -> bool:
        def apply_edit(body: dict[str, Any]) -> int:
            return saved_environments.update_environment(
                get_request_user(self.request), self.name, body, self.etag
            ).pk

        try:
            return self.is_submitted and self.submit_once(apply_edit) is not None
        except PreconditionFailedError:
            self._merge_latest_version()
            return False

    def _merge_latest_version(self) -> None:
        latest = self.newer_version = lookups.get_saved_environment(self.name)
        is_version = self.base_version in range(1, latest.version)
        base = (
            SavedEnvironment.objects.find_version(self.name, self.base_version)
            if is_version
            else None
        )
        self.etag, self.base_version = etags.compute_environment_etag(latest), latest.version
        if base is None:
            return
        base_texts, latest_texts = _format_texts(base), _format_texts(latest)
        unedited = [
            field for field in self.fields if field.has_text(base_texts.get(field.name, ""))
        ]
        if latest.kind != base.kind or self.environment.selection != {"kind": base.kind}:
            # Fields of different kinds cannot be merged, so take all of the definition or none.
            environment_fields = [self.environment.selector, *self.environment.fields]
            if all(field in unedited for field in environment_fields):
                self.environment = EnvironmentSection.from_spec(
                    _get_initial_values(latest)["environment"]
                )
                self.sections[0] = self.environment
            unedited = [field for field in unedited if field in self.metadata.fields]
        bind_fields(unedited, latest_texts)
        self.body = self.build_body()


def _get_initial_values(saved: SavedEnvironment) -> dict[str, Any]:
    environment = omit_environment_defaults(saved.stored.definition)
    return {"description": saved.description, "environment": environment}


def _format_texts(saved: SavedEnvironment) -> dict[str, str]:
    """Return the text of each field of a form that starts from `saved`."""
    section = EnvironmentSection.from_spec(_get_initial_values(saved)["environment"])
    fields = [section.selector, *section.fields]
    return {"description": saved.description} | {field.name: field.text for field in fields}
