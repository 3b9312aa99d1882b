"""Form sections whose fields depend on a selector: environment options, learner parameters.

A section is bound either to a `spec` or to the POST data, `texts`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from pydantic import BaseModel, ValidationError

from agents.environments import BUILTIN_ENVIRONMENTS, ENVIRONMENT_KINDS, parse_environment_file
from agents.errors import FieldError, SpecError
from agents.learners import get_algorithms
from agents.validation import compute_content_hash, get_json_schema
from experiments.catalog import lookups
from experiments.catalog.resolver import resolve_environment
from experiments.web.forms.defaults import omit_environment_defaults
from experiments.web.forms.fields import ABSENT, FormField, bind_fields, build_fields

DEFAULT_ENVIRONMENT = "aliased-25"
DEFAULT_ALGORITHM = "hierarchical_complex_q"
DEFAULT_LAYOUT = "#########\n#S..#...#\n#.#.#.#.#\n#.#...#.#\n#.#####.#\n#......G#\n#########"

_COMMON_PARAMETERS = ("history", "reward_offset", "reward_scale")  # After a learner's own.
_MAX_OPTION_LENGTH = 200  # Characters. A longer value is content, not an option.

PostData = Mapping[str, str]


class SectionState(BaseModel):
    """What a section keeps in a hidden input, so that changing its selector loses nothing."""

    typed: dict[str, str] = {}
    """By field name, the texts that apply again under any choice that has such a field."""
    by_choice: dict[str, dict[str, str]] = {}
    """The texts that belong to one choice: its layout, and the options that came with that."""
    prefilled: dict[str, str] = {}
    """By field name, the hash of a text that was copied from a file or another environment."""

    @classmethod
    def parse_text(cls, text: str) -> SectionState:
        try:
            return cls.model_validate_json(text or "{}")
        except ValidationError:
            raise SpecError(
                FieldError("", "the form's hidden state is invalid; reload it")
            ) from None


@dataclass
class Section:
    fields: list[FormField]

    @property
    def has_changes(self) -> bool:
        return any(not field.is_blank for field in self.fields)

    def set_values(self, spec: Mapping[str, Any]) -> None:
        for field in self.fields:
            field.set_value(spec.get(field.key, ABSENT))

    def parse_values(self, errors: list[FieldError]) -> dict[str, Any]:
        """Return the values of the non-blank fields, and append parse errors to `errors`."""
        values = {}
        for field in self.fields:
            try:
                if (value := field.parse_value()) is not ABSENT:
                    values[field.key] = value
            except SpecError as error:
                errors += error.prefix_fields(field.name).problems
        return values


@dataclass
class SelectorSection(Section):
    """A section whose fields depend on `selector`, which comes first in the form."""

    selector: FormField

    def __post_init__(self) -> None:
        self.state = SectionState()

    @property
    def state_json(self) -> str:
        return json.dumps(self.state.model_dump(exclude_defaults=True))

    def restore_typed_texts(self, state: SectionState) -> None:
        """Move each text of `state.typed` into its field, and keep those without one."""
        self.state = state
        for field in self.fields:
            if (text := state.typed.pop(field.name, "")).strip():
                field.text = text
                state.prefilled.pop(field.name, None)


class AgentSection(SelectorSection):
    @classmethod
    def from_algorithm(cls, name: str) -> AgentSection:
        selector = FormField(
            "agent.algorithm", [{"type": "string", "enum": list(get_algorithms())}]
        )
        selector.text = name
        if name not in get_algorithms():
            return cls([], selector)
        selector.help = get_algorithms()[name].description
        fields = build_fields(get_algorithms()[name].parameters, "agent", exclude=["algorithm"])
        fields.sort(key=lambda field: (field.widget == "json", field.key in _COMMON_PARAMETERS))
        return cls(fields, selector)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> AgentSection:
        section = cls.from_algorithm(spec.get("algorithm", DEFAULT_ALGORITHM))
        section.set_values(spec)
        return section

    @classmethod
    def from_post(cls, texts: PostData) -> AgentSection:
        section = cls.from_algorithm(texts.get("agent.algorithm", DEFAULT_ALGORITHM))
        state = SectionState.parse_text(texts.get("agent_state", ""))
        for name, text in texts.items():
            if name.startswith("agent.") and name != section.selector.name and text.strip():
                state.typed[name] = text
        bind_fields(section.fields, texts)
        section.restore_typed_texts(state)
        return section

    def parse_values(self, errors: list[FieldError]) -> dict[str, Any]:
        return {"algorithm": self.selector.text, **super().parse_values(errors)}


class EnvironmentSection(SelectorSection):
    """The selector's value is `kind:KIND`, `name:NAME` or `name:NAME:VERSION`."""

    selection: dict[str, Any]  # The kind, or the name and version.
    base: dict[str, Any]  # The definition that the options override.
    file_error = ""

    @classmethod
    def from_choice(cls, choice: str, required_names: Sequence[str] = ()) -> EnvironmentSection:
        """Build the section. A named environment has content fields only for `required_names`."""
        section = cls([], FormField("environment", [], text=choice))
        choice_type, _, choice_value = choice.partition(":")
        name, _, version = choice_value.partition(":")
        section.selection = {"kind": choice_value} if choice_type == "kind" else {"name": name}
        if version.isdecimal() and len(version) < 10:
            section.selection["version"] = int(version)
        section.base = (
            section.selection if choice_type == "kind" else _resolve_definition(section.selection)
        )
        if kind := ENVIRONMENT_KINDS.get(section.base.get("kind", "")):
            schema = get_json_schema(kind)
            description = (
                BUILTIN_ENVIRONMENTS[name].description
                if name in BUILTIN_ENVIRONMENTS
                else schema.get("description")
            )
            section.selector.help = description or ""
            for field in build_fields(kind, "environment", exclude=["kind"]):
                field.default = section.base.get(field.key, field.default)
                is_long = len(field.default_text) > _MAX_OPTION_LENGTH
                is_content = is_long or field.key in schema.get("required", ())
                if choice_type == "kind" or field.name in required_names or not is_content:
                    section.fields.append(field)
            section.fields.sort(key=lambda field: field.widget not in ("maze", "text"))
        return section

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> EnvironmentSection:
        if "name" in spec or "kind" not in spec:
            choice = format_named_choice(spec.get("name", DEFAULT_ENVIRONMENT), spec.get("version"))
        else:
            choice = f"kind:{spec['kind']}"
        section = cls.from_choice(choice, [f"environment.{key}" for key in spec])
        section.set_values(spec)
        if spec == {"kind": "maze"}:
            section._prefill_fields({"layout": DEFAULT_LAYOUT})
        return section

    @classmethod
    def from_post(cls, texts: PostData, file: UploadedFile | None = None) -> EnvironmentSection:
        choice = texts.get("environment", format_named_choice(DEFAULT_ENVIRONMENT))
        section = cls.from_choice(texts.get("rendered_environment", choice), list(texts))
        bind_fields(section.fields, texts)
        section.state = SectionState.parse_text(texts.get("environment_state", ""))
        section.file_error = texts.get("file_error", "")
        if choice != section.selector.text:
            section = section._switch_choice(choice)
        return section.apply_file(file.name or "", file.read()) if file else section

    def apply_file(self, name: str, content: bytes) -> EnvironmentSection:
        """Parse `content` as it is or else with the form's options: some mazes need `wrap`."""
        scalars = Section([field for field in self.fields if _is_option(field)])
        self.file_error = ""
        for options in ({}, scalars.parse_values([])):
            try:
                definition = omit_environment_defaults(
                    parse_environment_file(name, content, options)
                )
            except SpecError as error:
                self.file_error = self.file_error or f"{name}: {error}"
            else:
                section = self.from_spec(definition)
                section._import_state(self._export_state())
                return section
        return self

    def _switch_choice(self, choice: str) -> EnvironmentSection:
        state = self._export_state()
        previous_texts = state.by_choice.pop(choice, {})
        section = self.from_choice(choice, list(previous_texts))
        bind_fields(section.fields, previous_texts)
        section._import_state(state)
        if "kind" in section.selection and not previous_texts:
            # Going from a named maze to "New maze" starts from that one.
            is_copy = section.base["kind"] == self.base.get("kind")
            section._prefill_fields(
                omit_environment_defaults(self.base) if is_copy else {"layout": DEFAULT_LAYOUT}
            )
        return section

    def _prefill_fields(self, values: Mapping[str, Any]) -> None:
        for field in self.fields:
            if field.is_blank and field.key in values:
                field.set_value(values[field.key])
                self.state.prefilled[field.name] = _hash_text(field)

    def _export_state(self) -> SectionState:
        """Return the state with the texts of this section's fields, before they are replaced."""
        state = SectionState(typed=self.state.typed, by_choice=self.state.by_choice)
        choice_texts, has_own_content = {}, False
        for field in self.fields:
            if field.is_blank:
                continue
            is_typed = self.state.prefilled.get(field.name) != _hash_text(field)
            if is_typed and _is_option(field):
                state.typed[field.name] = field.text
            else:
                choice_texts[field.name] = field.text
                has_own_content |= is_typed
        if has_own_content or "version" in self.selection:
            state.by_choice[self.selector.text] = choice_texts
        return state

    def _import_state(self, state: SectionState) -> None:
        """Mark the current options as prefilled, and override them with those typed in `state`."""
        state.by_choice.pop(self.selector.text, None)
        state.prefilled = {
            field.name: _hash_text(field)
            for field in self.fields
            if _is_option(field) and not field.is_blank
        }
        self.restore_typed_texts(state)

    def parse_values(self, errors: list[FieldError]) -> dict[str, Any]:
        if self.file_error:
            errors.append(FieldError("file", self.file_error))
        return {**self.selection, **super().parse_values(errors)}

    def build_option_groups(self) -> dict[str, dict[str, str]]:
        """Return the selector's option groups, each a mapping from value to label."""
        entries = lookups.list_environments()
        groups = {
            "Built in": {
                format_named_choice(entry.name): entry.name for entry in entries if entry.built_in
            },
            "Saved by the lab": {
                format_named_choice(
                    entry.name, entry.version
                ): f"{entry.name} (version {entry.version})"
                for entry in entries
                if not entry.built_in
            },
            "Define your own": {
                f"kind:{kind}": f"New {kind.replace('_', ' ')}" for kind in ENVIRONMENT_KINDS
            },
        }
        # An older version is not listed, so keep it as an option once it has been selected.
        for choice in dict.fromkeys([self.selector.text, *self.state.by_choice]):
            if not any(choice in group for group in groups.values()):
                name, _, version = choice.partition(":")[2].partition(":")
                label = f"{name} (version {version})" if version else name
                groups.setdefault("Chosen", {})[choice] = label
        return {title: group for title, group in groups.items() if group}


def format_named_choice(name: str, version: int | None = None) -> str:
    return f"name:{name}:{version}" if version else f"name:{name}"


def assign_errors(errors: Sequence[FieldError], fields: Sequence[FormField]) -> None:
    """Append each of `errors` to the field with the closest path, if there is one."""
    for error in errors:
        parent_fields = [
            candidate for candidate in fields if f"{error.field}.".startswith(f"{candidate.name}.")
        ]
        selectors = [
            candidate for candidate in fields if candidate.name == f"{error.field}.algorithm"
        ]
        field = max(
            parent_fields,
            key=lambda candidate: len(candidate.name),
            default=next(iter(selectors), None),
        )
        if field is None:
            continue
        location = field.label
        for part in error.field.removeprefix(field.name).split(".")[1:] if parent_fields else ():
            is_index = part.isdecimal() and field.key != "variants"
            location += f", item {int(part) + 1}" if is_index else f".{part}"
        text = str(FieldError(location, error.message, None, error.allowed))
        field.error = f"{field.error}; {text}" if field.error else text


def _is_option(field: FormField) -> bool:
    """Whether `field` is a scalar setting, as opposed to a layout, a file's text or a table."""
    return field.widget in ("number", "select")


def _hash_text(field: FormField) -> str:
    return compute_content_hash(field.normalize_text(field.text))[:16]


def _resolve_definition(reference: dict[str, Any]) -> dict[str, Any]:
    """Return the definition of `reference`, or {} if it is invalid, which validation reports."""
    try:
        return resolve_environment(reference).definition()
    except SpecError:
        return {}
