"""Template filters and tags that format numbers, times and specs."""

import json
import math
import re
import secrets
from datetime import datetime, timedelta
from decimal import Context
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe

from agents.environments import BUILTIN_ENVIRONMENTS, ENVIRONMENT_KINDS
from agents.learners import get_algorithms
from experiments.models import Experiment
from experiments.web import assets

register = template.Library()
register.simple_tag(assets.get_asset_url, name="asset")

MISSING_VALUE = "–"
_SERIES_COLOR_COUNT = 12  # Colors in the stylesheet.
_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "min": 60}


@register.filter
def format_number(value: Any) -> str:
    """Format `value` with three significant digits, or with all of its integer digits."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return MISSING_VALUE
    magnitude = abs(value)
    if magnitude >= 1e15 or 0 < magnitude < 1e-4:
        text = f"{value:.2e}"
    elif magnitude >= 99.95 or value == int(value):
        text = f"{value + 0:,.0f}"
    else:
        # Round the decimal digits, as dom.js does, or one page could show 44.1 and 44.2.
        text = f"{float(Context(prec=3).create_decimal(str(value))):#.3g}"
    return text.replace("-", "−")


@register.filter
def format_percent(fraction: Any) -> str:
    """Format `fraction` so that only 1 gives 100% and only 0 gives 0%."""
    if not isinstance(fraction, int | float):
        return MISSING_VALUE
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return (
        f"{fraction:.0%}" if fraction in (0, 1) or 0.095 <= fraction <= 0.99 else f"{fraction:.1%}"
    )


@register.filter
def format_duration(seconds: float | timedelta | None) -> str:
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    if not isinstance(seconds, int | float):
        return MISSING_VALUE
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else "under 1 s"


@register.filter
def format_relative_time(timestamp: datetime | None) -> str:
    if not timestamp:
        return MISSING_VALUE
    age = timezone.now() - timestamp
    if age > timedelta(days=14):
        text = f"{timestamp.day} {timestamp:%b %Y}"
    else:
        text = "just now" if age < timedelta(seconds=90) else f"{format_duration(age)} ago"
    exact = f"{timestamp:%Y-%m-%d %H:%M:%S} UTC"
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', timestamp.isoformat(), exact, text
    )


@register.filter
def format_parameter_value(value: Any, max_length: int = 80) -> str:
    """Format `value` in `max_length` characters. Floats are exact: gamma 0.9999 is not 1."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


@register.filter
def sort_items(mapping: dict[str, Any], first_key: str) -> list[tuple[str, Any]]:
    """Sort by key, with `first_key` first. PostgreSQL's jsonb orders keys by length."""
    return sorted(mapping.items(), key=lambda item: (item[0] != first_key, item[0]))


@register.simple_tag(name="nonce")
def render_nonce_input() -> str:
    """Identifies one rendering of a form, so that a repeated POST has no further effect."""
    return format_html('<input type="hidden" name="nonce" value="{}">', secrets.token_hex(8))


@register.simple_tag
def render_series_swatch(index: int) -> str:
    style = f"--color: var(--series-{index % _SERIES_COLOR_COUNT})"
    return format_html('<span class="swatch" style="{}"></span>', style)


@register.filter
def render_inline_code(text: str) -> str:
    """Escape `text`, and wrap its backquoted spans in <code>."""
    return mark_safe(re.sub("`([^`]+)`", r"<code>\1</code>", escape(text)))


@register.filter
def isolate_names(sentence: str, experiments: list[Experiment]) -> str:
    """Wrap the names of `experiments` in <bdi>, so that right-to-left text reorders no number."""
    names = "|".join(
        rf"(?<=#{experiment.pk} \(){re.escape(escape(experiment.name))}(?=\))"
        for experiment in experiments
    )
    return mark_safe(re.sub(names, r"<bdi>\g<0></bdi>", escape(sentence)))


@register.filter
def replace_underscores(key: str) -> str:
    return key.replace("_", " ")


@register.filter
def get_item(mapping: Any, key: Any) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else getattr(mapping, key, None)


@register.filter
def format_agent_overrides(agent: dict[str, Any]) -> str:
    """List the parameters of `agent` that differ from the learner's defaults."""
    algorithm = get_algorithms().get(agent["algorithm"])
    fields = algorithm.parameters.model_fields if algorithm else {}
    return _format_overrides(
        agent, {key: field.default for key, field in fields.items()}, "algorithm"
    )


@register.filter
def format_environment_overrides(environment: dict[str, Any]) -> str:
    """List the options that differ from the named built-in environment or the kind's defaults."""
    name = environment.get("name", "")
    base = BUILTIN_ENVIRONMENTS[name].definition if name in BUILTIN_ENVIRONMENTS else {}
    hidden = ["name", "kind", "version", "layout", "text"]
    if kind := ENVIRONMENT_KINDS.get(base.get("kind") or environment.get("kind", "")):
        fields = kind.model_fields
    else:  # The spec of a saved environment names no kind, and its name implies its sizes.
        fields = {
            key: field
            for kind_model in ENVIRONMENT_KINDS.values()
            for key, field in kind_model.model_fields.items()
        }
        fields |= ENVIRONMENT_KINDS["maze"].model_fields
        hidden += ["states", "actions", "observations"]
    defaults = {key: field.default for key, field in fields.items()}
    return _format_overrides(environment, defaults | base, *hidden)


def _format_overrides(values: dict[str, Any], defaults: dict[str, Any], *hidden: str) -> str:
    return ", ".join(
        f"{key} {format_parameter_value(value)}"
        for key, value in values.items()
        if key not in hidden and (key not in defaults or value != defaults[key])
    )


@register.inclusion_tag("history.html#sort_header", takes_context=True)
def render_sort_header(
    context: Any, field: str, label: str, css_class: str = "", first_prefix: str = ""
) -> dict[str, Any]:
    """Render a sortable header. `first_prefix` is "-" if the first click sorts descending."""
    query = context["request"].GET.copy()
    query.pop("cursor", None)
    current = query.get("ordering", "-created_at")
    direction = {field: "ascending", f"-{field}": "descending"}.get(current)
    query["ordering"] = {"ascending": "-", "descending": ""}.get(
        direction or "", first_prefix
    ) + field
    return {
        "field": field,
        "label": label,
        "css_class": css_class,
        "direction": direction,
        "query": query,
    }
