"""Schemathesis against a real lab: no 500, and no response that violates the schema."""

import json
import subprocess
import sys

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.api import TINY_SPEC
from tests.support.lab import Lab

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
USE_EXISTING_RESOURCE = st.sampled_from([True, True, True, False])
METHOD_ORDER = ("get", "post", "patch", "delete")
SPECS = (
    TINY_SPEC | {"agent": {"algorithm": "hierarchical_complex_q"}, "evaluation": {"every": 10}},
    TINY_SPEC | {"seed": 1, "tags": ["迷路"]},
    TINY_SPEC | {"trials": 1, "episodes": 1},
    TINY_SPEC | {"environment": {"name": "tiger"}, "max_steps": 9},
)
STUDY_SPEC = {"base": TINY_SPEC, "grid": {"agent.alpha": [0.1, 0.2], "agent.traces": [1, 2]}}
EXISTING_VALUES = {
    "id": [1, 1, 2, 3, 4],
    "name": ["mine", "tiger", "complex_q"],
    "trial": [0],
    "episode": [0],
}
RUN_WORKER_SCRIPT = """
from experiments.execution import jobs
from experiments.models import Experiment
from tests.support.api import run_queued_work

run_queued_work()
for experiment in Experiment.objects.all():
    jobs.request_verification(experiment.owner, experiment, jobs.VerifyRequest())
    jobs.request_replay(experiment.owner, experiment, 0, 0)
run_queued_work()
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A lab with real results but no worker, so nothing that the fuzzer submits runs."""
    with Lab(tmp_path_factory.mktemp("fuzzing") / "home", workers=0) as running_lab:
        for spec in SPECS:
            running_lab.submit_experiment(spec)
        running_lab.http.post("studies/", json=STUDY_SPEC).raise_for_status()
        running_lab.run_command("shell", "--no-imports", "--command", RUN_WORKER_SCRIPT)
        assert running_lab.http.get("experiments/4/verify/").json()["matches"]
        environment = {"name": "mine", "environment": {"name": "ring-8"}}
        running_lab.http.post("environments/", json=environment).raise_for_status()
        yield running_lab


def reject_constant(name):
    raise AssertionError(f"A response contains {name}.")


def fuzz_operation(lab, operation, example_count):
    checks = schemathesis.checks.CHECKS.get_by_names(CHECKS)

    @settings(
        max_examples=example_count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]), st.data())
    def check_response(case, data):
        if operation.label == "POST /api/v1/experiments/{id}/verify/":
            case.path_parameters["id"] = 0  # Without a worker, a valid id would wait 10 s.
        elif data.draw(USE_EXISTING_RESOURCE):
            for name in EXISTING_VALUES.keys() & (case.path_parameters or {}).keys():
                case.path_parameters[name] = data.draw(st.sampled_from(EXISTING_VALUES[name]))
            if operation.path == "/api/v1/compare/":
                case.query = {
                    **(case.query or {}),
                    "ids": data.draw(st.lists(st.sampled_from(EXISTING_VALUES["id"]), unique=True)),
                }
        response = case.call(headers={"Authorization": f"Bearer {lab.token}"}, timeout=120)
        case.validate_response(response, checks=checks)
        if response.headers.get("content-type") == ["application/json"]:
            json.loads(response.content, parse_constant=reject_constant)

    check_response()


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("example_count", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_every_operation_conforms_to_schema(lab, example_count, subtests):
    schema = schemathesis.openapi.from_url(f"{lab.url}/api/v1/schema/")
    schemathesis.checks.load_all_checks()
    schemathesis.serializer.alias("application/zip", "application/octet-stream")
    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(
        operations, key=lambda operation: METHOD_ORDER.index(operation.method.lower())
    ):
        with subtests.test(operation.label):
            fuzz_operation(lab, operation, example_count)
    assert "Traceback" not in lab.read_log("web")


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_schemathesis_cli_passes_boundary_and_stateful_phases(lab, tmp_path):
    options = {
        "header": f"Authorization: Bearer {lab.token}",
        "checks": ",".join(CHECKS),
        "seed": 1,
        "request-timeout": 120,
        "max-examples": 30,
        "generation-database": "none",
        "suppress-health-check": "all",
        # The first would wait for a worker, and the runner cannot write a zip file.
        "exclude-operation-id-regex": "verify_experiment|create_archive",
    }
    # It would infer rules from our 400s, such as one kind's required field for every kind of
    # environment, until no body could satisfy them.
    (tmp_path / "schemathesis.toml").write_text("phases.fuzzing.error-feedback.enabled = false")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{lab.url}/api/v1/schema/"]
    command += [f"--{name}={value}" for name, value in options.items()]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "Traceback" not in lab.read_log("web")
