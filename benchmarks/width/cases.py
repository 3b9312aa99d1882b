"""The cases, each with its scale and its baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.labs import PAPER_SPEC, RING_SPEC, Spec
from benchmarks.width import actions, baselines
from benchmarks.width.actions import (
    make_cached_get_action,
    make_command_action,
    make_get_action,
    make_library_action,
    make_post_action,
)
from benchmarks.width.baselines import (
    EMPTY_REQUEST,
    MEAN,
    SERIES,
    make_import_baseline,
    make_json_baseline,
    make_numpy_baseline,
    make_select_baseline,
)
from benchmarks.width.measurement import Action, Case
from benchmarks.width.workload import Workload

HTTPX = make_import_baseline("httpx")
EXPERIMENT_URL, STUDY_URL = "experiments/{experiment_id}", "studies/{study_id}"
CONCURRENT_URLS = [f"{EXPERIMENT_URL}/curve/?singles=0-99&episodes={first}-" for first in range(4)]
CONCURRENT_URLS += [
    f"{EXPERIMENT_URL}/export.{extension}?trials=0-199" for extension in ("parquet", "csv")
] * 14
STUDY_ROWS = make_select_baseline(
    "SELECT * FROM experiments_experiment WHERE study_id = {study_id}"
)
STUDY_METADATA = make_select_baseline(
    "SELECT id, name, spec, variant, completed FROM experiments_experiment"
    " WHERE study_id = {study_id}"
)
STUDY_TRIALS = make_select_baseline(
    "SELECT t.* FROM experiments_trial t JOIN experiments_experiment USING (trial_set_id)"
    " WHERE study_id = {study_id}",
    "its trials",
)
STUDY_INSERT = baselines.make_insert_baseline("study_id = {study_id}", "summary")
FINAL_VALUES = make_select_baseline(
    "SELECT final_steps, final_return, total_steps FROM experiments_trial"
    " JOIN experiments_experiment e USING (trial_set_id) WHERE e.id = {experiment_id}"
)


def make_get_case(
    name: str, url_template: str, scale: str | None, *baseline_actions: Action
) -> Case:
    return Case(
        make_get_action(name, url_template),
        scale,
        (EMPTY_REQUEST, make_json_baseline(url_template), *baseline_actions),
    )


def make_derived_case(action: Action, base_case: Case, *extra_actions: Action) -> Case:
    """A page or client action, whose baseline is the API request of `base_case`."""
    return Case(action, base_case.scale, (base_case.action, *extra_actions))


def list_search_cases() -> Iterator[Case]:
    yield (newest := make_get_case("search: newest", "experiments/{history}", "history"))
    filters = "owner=other&agent.alpha__gte=0.1&ordering=summary.final_steps.mean"
    yield make_get_case("search: filters", "experiments/?" + filters + "{history}", "history")
    yield make_get_case("search: text", "experiments/?search=hierarchy{history}", "history")
    candidates = make_select_baseline(
        "SELECT id, summary #> '{{final_steps,mean}}' FROM experiments_experiment"
        " WHERE id IN (SELECT experiment_id FROM experiments_facet"
        " WHERE path = 'environment.name' AND value = '\"sutton\"')"
    )
    yield (
        leaderboard := make_get_case(
            "leaderboard", "leaderboard/?environment=sutton{history}", "history", candidates
        )
    )
    yield make_derived_case(make_get_action("page: history", "/{history}"), newest)
    yield make_derived_case(
        make_get_action("page: environment", "/environments/sutton/{history}"), leaderboard
    )
    search = make_library_action(
        "search",
        lambda workload: workload.history or workload.server.client,
        lambda client: client.search(limit=50).frame(),
    )
    yield make_derived_case(search, newest)
    yield make_derived_case(make_command_action("list", "list{history}"), newest, HTTPX)


def _get_experiment(workload: Workload) -> Any:
    return workload.server.client.experiment(workload.experiment_id)


def _make_sized_spec(workload: Workload) -> Spec:
    return PAPER_SPEC | {"trials": workload.trial_count}


def list_experiment_cases() -> Iterator[Case]:
    yield Case(
        make_post_action("submit", "experiments/", _make_sized_spec, Workload.cancel_experiments),
        "episodes",
        (EMPTY_REQUEST,),
    )
    yield (detail := make_get_case("detail", f"{EXPERIMENT_URL}/", "episodes"))
    yield make_derived_case(make_get_action("page: experiment", f"/{EXPERIMENT_URL}/"), detail)
    yield make_derived_case(make_command_action("show", "show {experiment_id}"), detail, HTTPX)

    yield (
        curve := Case(
            make_get_action("curve: first", f"{EXPERIMENT_URL}/curve/"),
            "episodes",
            (EMPTY_REQUEST, MEAN),
        )
    )
    unprepared = make_get_action(
        "curve: first, unprepared", f"{EXPERIMENT_URL}/curve/?confidence=0.9"
    )
    yield Case(unprepared, "episodes", (EMPTY_REQUEST, MEAN))
    yield Case(
        make_cached_get_action("curve: repeated", f"{EXPERIMENT_URL}/curve/"),
        "episodes",
        (EMPTY_REQUEST,),
    )
    bands = make_get_action(
        "curve: smoothed, bands", f"{EXPERIMENT_URL}/curve/?smooth=50&iqm=1&quantiles=0.1,0.9"
    )
    sort = make_numpy_baseline(
        "sums and sort", lambda steps: np.sort(steps.cumsum(1, "i4").T.copy())
    )
    yield Case(bands, "episodes", (EMPTY_REQUEST, sort))
    yield make_derived_case(
        make_library_action("curve", _get_experiment, lambda experiment: experiment.curve()), curve
    )
    plot = make_command_action("plot", "plot {experiment_id} -o curve.png --force")
    yield make_derived_case(plot, curve, make_import_baseline("httpx, matplotlib.pyplot"))

    sums = make_numpy_baseline("running sums", lambda steps: steps.cumsum(1, "i4"))
    yield Case(
        make_get_action("summary", f"{EXPERIMENT_URL}/summary/"),
        "episodes",
        (EMPTY_REQUEST, FINAL_VALUES, sums),
    )
    yield make_get_case(
        "trials: ordered",
        f"{EXPERIMENT_URL}/trials/?ordering=-final_steps",
        "episodes",
        FINAL_VALUES,
    )
    yield make_get_case(
        "episodes: last trial", f"{EXPERIMENT_URL}/episodes/?trials={{last_trial}}", "episodes"
    )
    partition = make_numpy_baseline("partition", lambda steps: np.partition(steps.ravel(), -100))
    yield make_get_case(
        "episodes: ordered", f"{EXPERIMENT_URL}/episodes/?ordering=-steps", "episodes", partition
    )
    comparison_url = "compare/?ids={experiment_id},{other_experiment_id}"
    yield (
        compare := make_get_case(
            "compare", comparison_url, "episodes", FINAL_VALUES, baselines.TESTS
        )
    )
    yield make_derived_case(make_get_action("page: comparison", f"/{comparison_url}"), compare)


def list_export_cases() -> Iterator[Case]:
    parquet = make_get_action("export: Parquet", f"{EXPERIMENT_URL}/export.parquet")
    yield (exported := Case(parquet, "episodes", (EMPTY_REQUEST, SERIES, baselines.PARQUET)))
    for name, extension in (("CSV", "csv"), ("JSON Lines", "jsonl")):
        export = make_get_action(f"export: {name}", f"{EXPERIMENT_URL}/export.{extension}")
        yield Case(export, "episodes", (EMPTY_REQUEST, SERIES, baselines.CSV))
    yield make_derived_case(
        make_library_action("episodes", _get_experiment, lambda experiment: experiment.episodes()),
        exported,
        baselines.PANDAS,
    )
    archive = actions.make_export_action("archive: export", EXPERIMENT_URL)
    yield Case(archive, "episodes", (EMPTY_REQUEST, SERIES, baselines.DEFLATE))
    unzip = baselines.make_unzip_baseline(actions.make_archive_getter(EXPERIMENT_URL))
    yield Case(
        actions.make_import_action("archive: import", EXPERIMENT_URL),
        "episodes",
        (EMPTY_REQUEST, SERIES, unzip),
    )


def list_study_cases() -> Iterator[Case]:
    preview = make_post_action(
        "study: preview", "studies/preview/", lambda workload: workload.study_spec
    )
    yield Case(preview, "study", (EMPTY_REQUEST, STUDY_ROWS))
    submit = make_post_action(
        "study: submit",
        "studies/",
        lambda workload: workload.study_spec,
        Workload.cancel_experiments,
    )
    yield Case(
        submit,
        "study",
        (EMPTY_REQUEST, baselines.make_insert_baseline("study_id = {study_id}", "NULL")),
    )
    status_counts = make_select_baseline(
        "SELECT status, sum(completed) FROM experiments_experiment"
        " WHERE study_id = {study_id} GROUP BY 1"
    )
    yield make_get_case("study: progress", f"{STUDY_URL}/progress/", "study", status_counts)
    yield (results := make_get_case("study: results", f"{STUDY_URL}/results/", "study", STUDY_ROWS))
    yield make_derived_case(make_get_action("page: study", f"/{STUDY_URL}/"), results)
    yield make_derived_case(make_command_action("show a study", "show s{study_id}"), results, HTTPX)
    for name, url_template, rows in (
        ("episodes", f"{STUDY_URL}/export.parquet", [STUDY_METADATA, STUDY_TRIALS]),
        ("summaries", "experiments/export.parquet?study={study_id}", [STUDY_ROWS]),
    ):
        baseline_actions = (EMPTY_REQUEST, *rows, baselines.make_parquet_baseline(url_template))
        yield Case(
            make_get_action(f"study: export {name}", url_template), "study", baseline_actions
        )
    baseline_actions = (
        EMPTY_REQUEST,
        STUDY_METADATA,
        STUDY_TRIALS,
        baselines.make_unzip_baseline(actions.make_archive_getter(STUDY_URL)),
    )
    yield Case(actions.make_export_action("study: archive", STUDY_URL), "study", baseline_actions)
    yield Case(
        actions.make_import_action("study: import", STUDY_URL),
        "study",
        (*baseline_actions, STUDY_INSERT),
    )


def list_recomputation_cases() -> Iterator[Case]:
    url_template = "experiments/{recomputed_id}/trials/0/episodes/{last_episode}/replay/"
    replay = make_get_action("replay", url_template, actions.delete_jobs)
    yield (
        replayed := Case(replay, "recomputed", (EMPTY_REQUEST, baselines.make_trial_baseline(1)))
    )
    page = make_get_action(
        "page: replay", "/experiments/{recomputed_id}/replay/?trial=0", actions.delete_jobs
    )
    yield make_derived_case(page, replayed)
    verify = make_post_action(
        "verify", "experiments/{recomputed_id}/verify/", lambda workload: {"sample": 10}
    )
    yield Case(verify, "recomputed", (EMPTY_REQUEST, baselines.make_trial_baseline(10)))


def list_environment_cases() -> Iterator[Case]:
    for kind, field, tokenize in (("maze", "layout", list), ("pomdp", "text", str.split)):

        def make_body(workload: Workload, kind: str = kind, field: str = field) -> Spec:
            return {"environment": {"kind": kind, field: workload[kind]}}

        def make_preview_body(workload: Workload, make_body: Any = make_body) -> Spec:
            return {"base": RING_SPEC | make_body(workload), "grid": {"seed": [0]}}

        parse = make_post_action(f"parse: {kind}", "studies/preview/", make_preview_body)
        yield (
            parsed := Case(
                parse, "states", (EMPTY_REQUEST, baselines.make_scan_baseline(kind, tokenize))
            )
        )
        yield make_derived_case(
            make_post_action(f"analyse: {kind}", "environments/analyse/", make_body), parsed
        )


def list_unscaled_cases() -> Iterator[Case]:
    yield make_get_case("algorithms", "algorithms/", None)
    yield make_get_case("schema", "schema/", None)
    yield Case(make_get_action("page: new experiment", "/experiments/new/"), None, (EMPTY_REQUEST,))
    yield Case(make_command_action("`--help`", "--help"), None, (HTTPX,))
    concurrent = actions.make_concurrent_action("32 curves and exports at once", CONCURRENT_URLS)
    yield Case(
        concurrent,
        None,
        (actions.make_concurrent_action("the same in turn", CONCURRENT_URLS, threads=1),),
    )
    libraries = make_import_baseline("celery.app, django.db.models, numba, psycopg, scipy.sparse")
    yield Case(
        actions.make_startup_action("start: first", is_first_start=True),
        None,
        (libraries, actions.COMPILE),
    )
    yield Case(
        actions.make_startup_action("start: second", is_first_start=False), None, (libraries,)
    )


CASE_FACTORIES = (
    list_search_cases,
    list_experiment_cases,
    list_export_cases,
    list_study_cases,
    list_recomputation_cases,
    list_environment_cases,
    list_unscaled_cases,
)
CASES = [case for list_cases in CASE_FACTORIES for case in list_cases()]
