"""Check docs/reference/ against the code."""

import json
import re
import subprocess

from django.conf import settings

from agents import text_input
from agents.engine import replay
from agents.environments import limits
from agents.environments.maze import layout
from agents.learners import base
from agents.learners.builtin import hierarchical_complex_q, hq_learning
from agents.validation import get_json_schema
from experiments.accounts import login_throttle
from experiments.admission import dispatcher, handler, pool, scheduler, watchdog
from experiments.archives import file_format as archive
from experiments.catalog import saved_environments
from experiments.core import idempotency
from experiments.core.limits import MAX_EPISODES, MAX_STEPS, MAX_STORED_EPISODES, MAX_TRIALS
from experiments.deployment.webserver import WebServer
from experiments.execution import jobs
from experiments.management.parameter_reference import render_parameter_reference
from experiments.models import TrialSet
from experiments.results.analysis import comparisons, curves
from experiments.results.tables import pagination
from experiments.search import leaderboard, queries
from experiments.studies import planning
from experiments.studies import spec as study
from tests.support.api import TINY_SPEC
from tests.support.lab import CHECKOUT

MIB, GIB = 2**20, 2**30


def read_reference_page(name):
    return (CHECKOUT / "docs" / "reference" / name).read_text("utf-8")


def get_max_page_size(query_model):
    return get_json_schema(query_model)["properties"]["limit"]["maximum"]


def get_actual_limits():
    server = WebServer("127.0.0.1", 0, 1).cfg
    capacity = scheduler.Capacity.for_machine(core_count=5, connection_count=60)
    rate_limits = {
        "Invalid tokens per IP address": login_throttle.TOKENS_BY_ADDRESS,
        "Failed logins per user name and IP address": (
            login_throttle.PASSWORDS_BY_NAME_AND_ADDRESS
        ),
        "Failed logins per IP address": login_throttle.PASSWORDS_BY_ADDRESS,
        "Failed logins per user name": login_throttle.PASSWORDS_BY_NAME,
    }
    episodes = pagination.get_query_model(TrialSet(episodes=1, own_columns=[]), "episodes")
    return {
        "Request body, in MiB": settings.DATA_UPLOAD_MAX_MEMORY_SIZE / MIB,
        "Archive upload, in GiB": settings.MAX_BODY_BYTES_BY_PATH["/api/v1/archives/"] / GIB,
        "Request line, in bytes": server.limit_request_line,
        "One header, in bytes": server.limit_request_field_size,
        "Query or form parameters": settings.DATA_UPLOAD_MAX_NUMBER_FIELDS,
        "JSON nesting depth": text_input.MAX_DEPTH,
        "Values in JSON": text_input.MAX_VALUES,
        "Keys in JSON": text_input.MAX_KEYS,
        "Lists and objects in JSON": text_input.MAX_CONTAINERS,
        "Keys per object": text_input.MAX_OBJECT_KEYS,
        "Characters per key": text_input.MAX_KEY_LENGTH,
        "Characters of an `Idempotency-Key`": idempotency.MAX_KEY_LENGTH,
        "Requests per user in 1 min": settings.REQUESTS_PER_MINUTE,
        **{
            f"{label} in {rate_limit.period.seconds // 60} min": rate_limit.max_failures
            for label, rate_limit in rate_limits.items()
        },
        "CPU time, in ms": handler.LIGHT_CPU_SECONDS * 1000,
        "Wall-clock time, in ms": handler.LIGHT_ELAPSED_SECONDS * 1000,
        "Request body, in KiB": dispatcher.LIGHT_BODY_BYTES / 1024,
        "Streamed response, in KiB": handler.LIGHT_STREAM_BYTES / 1024,
        "Light requests running": capacity.light_slots,
        "Heavy requests running": capacity.heavy_slots,
        "Running requests of each class per user": capacity.user_slots,
        "Queue timeout, in seconds": scheduler.QUEUE_TIMEOUT_SECONDS,
        "Open requests per user, including queued ones": (scheduler.MAX_OPEN_REQUESTS_PER_USER),
        "Unfinished replays and verifications per user": jobs.MAX_ACTIVE_JOBS_PER_USER,
        "Minutes between polls of an unfinished replay": (jobs.REPLAY_TIMEOUT.seconds / 60),
        "Client timeout per 128 KiB read or sent, in seconds": watchdog.CLIENT_TIMEOUT_SECONDS,
        "Client timeout while another request waits, in seconds": (
            watchdog.BLOCKING_CLIENT_TIMEOUT_SECONDS
        ),
        "Memory of all running requests, in MiB": pool.MAX_BUSY_BYTES / MIB,
        "Memory of all idle processes, in MiB": pool.MAX_IDLE_BYTES / MIB,
        "Idle timeout of a process over 32 MiB, in seconds": pool.IDLE_TIMEOUT_SECONDS,
        "Trials": MAX_TRIALS,
        "Episodes per trial": MAX_EPISODES,
        "Trials × episodes": MAX_STORED_EPISODES,
        "Steps per episode": MAX_STEPS,
        "Learner tables per trial, in MiB": base.MAX_TABLE_BYTES / MIB,
        "Subagents": hierarchical_complex_q.MAX_SUBAGENTS,
        "Steps per episode for `hq_learning`, which stores them": hq_learning.MAX_EPISODE_STEPS,
        "States or histories after `history` expansion": limits.MAX_HISTORY_STATES,
        "Characters in the labels of those histories": limits.MAX_HISTORY_TEXT_LENGTH,
        "Cells of a maze, walls included": limits.MAX_CELLS,
        "Characters of a layout": layout.MAX_LAYOUT_LENGTH,
        "States": limits.MAX_STATES,
        "Actions": limits.MAX_ACTIONS,
        "Observations": limits.MAX_OBSERVATIONS,
        "Outcomes; also states × actions, and observation probabilities": limits.MAX_OUTCOMES,
        "Rows in each list of a table": limits.MAX_TABLE_ROWS,
        "Characters of a `.POMDP` text, or bytes of an uploaded file": limits.MAX_TEXT_LENGTH,
        "T, O and R statements": limits.MAX_STATEMENTS,
        "Characters in the name of a state, action or observation": limits.MAX_NAME_LENGTH,
        "Absolute value of a reward": limits.MAX_REWARD,
        "Characters of a saved environment's name": saved_environments.MAX_NAME_LENGTH,
        "Characters of a saved environment's description": (
            saved_environments.MAX_DESCRIPTION_LENGTH
        ),
        "Experiments per study": study.MAX_EXPERIMENTS,
        "Varied parameters": study.MAX_PARAMETERS,
        "Distinct environments": planning.MAX_ENVIRONMENTS,
        "Trials × episodes per study": planning.MAX_STORED_EPISODES,
        "Specs and compiled environments, in MiB": planning.MAX_BYTES / MIB,
        "Uncompressed size, in GiB": archive.MAX_UNPACKED_BYTES / GIB,
        "Manifest, and separately all environments, in MiB": archive.MAX_JSON_BYTES / MIB,
        "Trials per archive": archive.MAX_TRIALS,
        "Rows per leaderboard table": leaderboard.MAX_ROWS,
        "Tables in a leaderboard": leaderboard.MAX_TABLES,
        "Steps shown in a replay": replay.MAX_REPLAY_STEPS,
        "Values in a replay's trajectory, and in each table": replay.MAX_REPLAY_VALUES,
        "Experiments per page": get_max_page_size(queries.SearchQueryParams),
        "Filters per search": queries.MAX_FILTERS,
        "Values per filter": queries.MAX_VALUES,
        "Characters of search text": (
            get_json_schema(queries.SearchQueryParams)["properties"]["search"]["maxLength"]
        ),
        "Trials or episodes per page": get_max_page_size(episodes),
        "Numbers in a curve": curves.MAX_CURVE_VALUES,
        "Individual trials in a curve": curves.MAX_TRIAL_CURVES,
        "Experiments in a comparison": comparisons.MAX_COMPARED_EXPERIMENTS,
    }


def test_documented_limits_match_code():
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", read_reference_page("limits.md"), re.MULTILINE)
    assert {limit: int(value.replace(",", "")) for limit, value in rows} == get_actual_limits()


def test_parameter_reference_is_current():
    assert read_reference_page("parameters.md") == render_parameter_reference() + "\n", (
        "./lab reference > docs/reference/parameters.md"
    )


def test_documented_error_matches_api_response(owner):
    (documented_error,) = re.findall(r"```json\n(.*?)```", read_reference_page("api.md"), re.DOTALL)
    invalid_spec = TINY_SPEC | {"agent": {"algorithm": "complex_q", "alpha": 2}}
    assert owner.post("experiments/", invalid_spec).json() == json.loads(documented_error)


def test_api_examples_run_in_posix_shell(lab, tmp_path):
    experiment = lab.run_experiment(TINY_SPEC | {"episodes": 200})
    script = "".join(re.findall(r"```sh\n(.*?)```", read_reference_page("api.md"), re.DOTALL))
    script = script.replace("http://127.0.0.1:8000", lab.url).replace("-sS", "-sSf --noproxy '*'")
    script = script.replace("experiments/1/", f"experiments/{experiment['id']}/")
    env = lab.env | {"ARGAND_TOKEN": lab.token}
    subprocess.run(["sh", "-exc", script], cwd=tmp_path, env=env, check=True)
    assert lab.http.get("environments/bend/").json()["definition"]["sensor"] == "walls8"
