"""Build human-readable reports from API responses."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from argand.reports.markup import Heading, Report, Table

JsonObject = Mapping[str, Any]

_MAX_DISPLAYED_ROWS = 20  # Of each of a study's rankings.
_AGGREGATE_RANKING_COLUMNS = {
    "mean_rank": "Mean rank",
    "relative_result": "Relative",
    "wins": "Wins",
}
_MAX_DISPLAYED_RANKINGS = 5
_MAX_VALUE_LENGTH = 40


def flatten_dict(data: JsonObject, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= (
            flatten_dict(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def format_number(value: float | None) -> str:
    if value is None:
        return "–"
    text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.4g}"
    return text.replace("-", "−", 1) if value < 0 else text


def build_labels(experiments: Sequence[JsonObject]) -> list[str]:
    """Return the name of each experiment, with distinguishing parameters for duplicate names."""
    names = [
        experiment["name"] or experiment["spec"]["agent"]["algorithm"] for experiment in experiments
    ]
    specs = [flatten_dict(experiment["spec"]) for experiment in experiments]
    labels = []
    for name, spec in zip(names, specs, strict=True):
        same_name_specs = [
            other for other, other_name in zip(specs, names, strict=True) if other_name == name
        ]
        differences = {
            path: value
            for path, value in spec.items()
            if any(other.get(path, value) != value for other in same_name_specs)
        }
        labels.append(
            f"{name}, {_format_assignments(differences)}" if 0 < len(differences) <= 3 else name
        )
    return [
        name if labels.count(name) == 1 else f"{name} (#{experiment['id']})"
        for name, experiment in zip(labels, experiments, strict=True)
    ]


def build_experiment_report(data: JsonObject) -> Report:
    spec, provenance = data["spec"], data["produced_by"]
    properties = {
        **_get_common_properties(data),
        "Error": data["error"],
        "Study": data["study"] and f"s{data['study']}",
        "Environment": _format_settings(spec["environment"], "name", "kind"),
        "Agent": _format_settings(spec["agent"], "algorithm"),
        "Budget": f"{spec['episodes']:,} episodes of at most {spec['max_steps']:,} steps, "
        f"seed {spec['seed']}",
        "Evaluation": spec["evaluation"] and _format_assignments(spec["evaluation"]),
        "Produced by": f"{provenance['source']}, revision {provenance['revision']}",
        "Judged by": data["primary_metric"].replace("_", " "),
        "Shortest path": data["optimal_steps"] and f"{format_number(data['optimal_steps'])} steps",
    }
    report: Report = [Heading(_format_title("Experiment ", data))]
    if not (summary := data["summary"]):
        return [*report, _build_property_table(properties)]
    if near_optimal := summary["near_optimal"]:
        share = f"{near_optimal['trials']:,} of {summary['trials']:,} trials"
        properties["Near optimal"] = f"{share}, within {format_number(near_optimal['limit'])} steps"
    custom_metrics = {f"final_{name}": estimate for name, estimate in summary["final_own"].items()}
    rows = [
        [name, *_format_estimate(estimate), format_number(estimate["median"])]
        for name, estimate in (summary | custom_metrics).items()
        if isinstance(estimate, dict) and "median" in estimate
    ]
    header = ["Statistic", "Mean", "95% interval", "Median"]
    return [*report, _build_property_table(properties), Table("lrrr", header, rows)]


def build_experiment_list_report(experiments: Sequence[JsonObject]) -> Report:
    if not experiments:
        return ["No experiment matches."]
    header = ["Id", "Name", "Owner", "Algorithm", "Environment", "Status", "Trials", "Final"]
    rows = [
        [
            str(experiment["id"]),
            experiment["name"],
            experiment["owner"],
            experiment["spec"]["agent"]["algorithm"],
            _get_environment_name(experiment["spec"]["environment"]),
            experiment["status"],
            _format_trial_count(experiment["progress"]),
            _format_primary_metric(experiment["summary"]),
        ]
        for experiment in experiments
    ]
    return [Table("rlllllrr", header, rows)]


def build_study_list_report(studies: Sequence[JsonObject]) -> Report:
    if not studies:
        return ["No study matches."]
    rows = [
        [
            f"s{study['id']}",
            *(study[key] for key in ("name", "owner", "status")),
            f"{study['progress']['experiments']:,}",
            _format_trial_count(study["progress"]),
        ]
        for study in studies
    ]
    return [Table("rlllrr", ["Id", "Name", "Owner", "Status", "Experiments", "Trials"], rows)]


def build_study_report(data: JsonObject, results: JsonObject) -> Report:
    counts = [
        f"{count:,} {status}" for status, count in data["progress"]["by_status"].items() if count
    ]
    properties = _build_property_table(
        {**_get_common_properties(data), "Experiments": ", ".join(counts)}
    )
    report: Report = [Heading(_format_title("Study s", data)), properties]
    ranked_ids = set()
    for aggregate in results["families"]:
        scope = f"{aggregate['environments']:,} environment{'s' * (aggregate['environments'] > 1)}"
        report += _build_ranking_section(
            aggregate, scope, _AGGREGATE_RANKING_COLUMNS, has_mean=aggregate["environments"] == 1
        )
        if (
            len(aggregate["rows"]) > 1
        ):  # With one setting, it is the environments that are compared.
            ranked_ids |= {pk for row in aggregate["rows"] for pk in row["experiments"]}
    rankings = [
        ranking
        for ranking in results["boards"]
        if ranking["rows"][0]["experiment"] not in ranked_ids
    ]
    for ranking in rankings[:_MAX_DISPLAYED_RANKINGS]:
        report += _build_ranking_section(
            ranking, _get_environment_name(ranking["environment"]), {"experiment": "Id"}
        )
    if len(rankings) > _MAX_DISPLAYED_RANKINGS:
        report.append(f"And {len(rankings) - _MAX_DISPLAYED_RANKINGS:,} more rankings.")
    if len(results["sensitivity"]) > 1:
        rows = [
            [effect["parameter"], format_number(effect["importance"])]
            for effect in results["sensitivity"]
        ]
        report.append(Table("lr", ["Parameter", "Importance"], rows))
    return [*report, *results["warnings"], *_build_skipped_section(data)]


def build_comparison_report(data: JsonObject, experiments: Sequence[JsonObject]) -> Report:
    names = dict(
        zip(
            (experiment["id"] for experiment in experiments), build_labels(experiments), strict=True
        )
    )
    interval = f"{data['confidence'] * 100:g}% interval"
    estimates = [
        [
            names[experiment["id"]],
            f"{experiment['trials']:,}",
            *_format_estimate(experiment),
            format_number(experiment["median"]),
        ]
        for experiment in data["experiments"]
    ]
    pairs = [
        [
            names[pair["a"]],
            names[pair["b"]],
            *_format_estimate(pair, "difference"),
            _format_p_value(pair["p_adjusted"]),
        ]
        for pair in data["pairs"]
    ]
    statistic = data["figure"].replace("_", " ")
    p_header = "p (Holm)" if len(pairs) > 1 else "p"
    report: Report = [
        Table(
            "lrrrr", ["Experiment", "Trials", f"Mean {statistic}", interval, "Median"], estimates
        ),
        Table("llrrr", ["A", "B", "A − B", interval, p_header], pairs),
    ]
    differing = [
        f"{path} ({', '.join(map(_format_value, values))})"
        for path, values in data["differing_parameters"].items()
    ]
    if differing:
        report.append(f"They differ in {'; '.join(differing)}.")
    return [*report, *(pair["sentence"] for pair in data["pairs"])]


def build_preview_report(data: JsonObject) -> Report:
    counts = ("experiments", "environments", "trials", "reused_trials", "episodes")
    properties = {key.replace("_", " ").capitalize(): f"{data[key]:,}" for key in counts}
    properties["Rough cost"] = f"{format_number(data['rough_core_seconds'])} core seconds"
    return [
        "The spec is valid. Nothing was submitted.",
        _build_property_table(properties),
        *_build_skipped_section(data),
    ]


def _build_ranking_section(
    ranking: JsonObject, scope: str, columns: dict[str, str], has_mean: bool = True
) -> Report:
    rows = [
        [
            format_number(row["rank"]),
            row["name"],
            *([*_format_estimate(row), format_number(row["median"])] if has_mean else []),
            *(str(row[key]) if key == "experiment" else format_number(row[key]) for key in columns),
        ]
        for row in ranking["rows"][:_MAX_DISPLAYED_ROWS]
    ]
    means = ["Mean", "95% interval", "Median"] if has_mean else []
    headings = ["Rank", "Setting", *means, *columns.values()]
    truncation_note = (
        f", the best {len(rows)} of {len(ranking['rows']):,}"
        if len(rows) < len(ranking["rows"])
        else ""
    )
    return [
        Heading(
            f"{ranking['figure']} on {scope}, {ranking['episodes']:,} episodes{truncation_note}"
        ),
        Table("rl".ljust(len(headings), "r"), headings, rows),
    ]


def _build_skipped_section(study: JsonObject) -> Report:
    if not (skipped := study["skipped"]):
        return []
    rows = [
        [experiment["name"], experiment["reason"]] for experiment in skipped[:_MAX_DISPLAYED_ROWS]
    ]
    return [Heading(f"Skipped as invalid: {len(skipped):,}"), Table("ll", ["Name", "Reason"], rows)]


def _get_environment_name(settings: JsonObject) -> str:
    return settings.get("name") or settings["kind"]


def _format_title(prefix: str, data: JsonObject) -> str:
    return f"{prefix}{data['id']}: {data['name']}" if data["name"] else f"{prefix}{data['id']}"


def _get_common_properties(data: JsonObject) -> dict[str, Any]:
    progress = data["progress"]
    reused = f" ({progress['reused']:,} reused)" if progress["reused"] else ""
    created = datetime.fromisoformat(data["created_at"]).astimezone()
    return {
        "Status": f"{data['status']}, {_format_trial_count(progress)} trials{reused}",
        "Waiting": progress["waiting_for"],
        "Submitted": f"{created:%Y-%m-%d %H:%M %Z} by {data['owner']}",
        "Tags": ", ".join(data["tags"]),
        "Notes": data["notes"],
    }


def _build_property_table(properties: JsonObject) -> Table:
    return Table("ll", [], [[name, value] for name, value in properties.items() if value])


def _format_trial_count(progress: JsonObject) -> str:
    completed, total = progress["completed"], progress["total"]
    return f"{total:,}" if completed == total else f"{completed:,}/{total:,}"


def _format_primary_metric(summary: JsonObject | None) -> str:
    if not summary:
        return ""
    metric = summary["headline"].removeprefix("final_")
    return f"{format_number(summary[f'final_{metric}']['mean'])} {metric.replace('_', ' ')}"


def _format_estimate(data: JsonObject, center_key: str = "mean") -> list[str]:
    interval = (
        "–"
        if data["low"] is None
        else f"{format_number(data['low'])} to {format_number(data['high'])}"
    )
    return [format_number(data[center_key]), interval]


def _format_p_value(p: float | None) -> str:
    return "–" if p is None else "< 0.0001" if p < 1e-4 else f"{p:.2g}"


def _format_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_LENGTH and "\n" not in text else "…"


def _format_settings(settings: JsonObject, *titles: str) -> str:
    title = next(settings[key] for key in titles if key in settings)
    assignments = [
        f"{key}={_format_value(value)}" for key, value in settings.items() if key not in titles
    ]
    return f"{title}: {', '.join(assignments)}" if assignments else title


def _format_assignments(values: JsonObject) -> str:
    return ", ".join(
        f"{path.removeprefix('agent.')}={_format_value(value)}" for path, value in values.items()
    )
