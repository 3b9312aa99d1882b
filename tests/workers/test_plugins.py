"""Valid and faulty plug-ins in a dedicated running lab."""

import io
import json
from contextlib import contextmanager
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

from tests.support.api import TINY_SPEC
from tests.support.lab import Lab, wait_until
from tests.support.plugins import (
    FLAWED_LEARNERS_SOURCE,
    install_distribution,
    install_example_plugin,
    install_flawed_learners,
)

LEARNER_NAMES = [
    "sound",
    "raises",
    "exits",
    "kills",
    "uncompilable",
    "not_finite",
    "divides_by_count",
]
LEARNER_NAMES += ["always_explores"]


def build_spec(algorithm, **changes):
    return TINY_SPEC | {"agent": {"algorithm": algorithm}, "max_steps": 100} | changes


@contextmanager
def run_worker(lab, site):
    process = lab.start_command("worker", "--workers", 1, env={"PYTHONPATH": str(site)})
    try:
        wait_until(lambda: lab.http.get("workers/").json()["results"], 280, "the worker to compile")
        yield
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def log_in(lab):
    with httpx.Client(base_url=lab.url, trust_env=False) as web_client:
        password = (lab.home / "admin-password").read_text().strip()
        csrf = web_client.get("/login/").cookies["csrftoken"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": csrf}
        assert web_client.post("/login/", data=form).status_code == 302
        yield web_client


@pytest.fixture(scope="module")
def idle_lab(tmp_path_factory):
    site = install_flawed_learners(
        install_example_plugin(tmp_path_factory.mktemp("site")), LEARNER_NAMES
    )
    install_distribution(
        site, {"half_written": "half_written:Learner"}, {"half_written.py": "def"}, "broken"
    )
    home = tmp_path_factory.mktemp("plugins") / "home"
    with Lab(home, workers=0, env={"PYTHONPATH": str(site)}) as lab:
        yield lab


def test_work_goes_only_to_a_worker_with_the_same_source(idle_lab, tmp_path):
    lab = idle_lab
    queued_ids = [
        lab.submit_experiment(build_spec(name))["id"] for name in ("expected_sarsa", "sound")
    ]
    with run_worker(
        lab,
        install_flawed_learners(tmp_path, ["sound"], FLAWED_LEARNERS_SOURCE + "EDITED = True\n"),
    ):
        # Later and larger, so it is last in the queue.
        lab.run_experiment(build_spec("random", episodes=21))
        for experiment in (lab.http.get(f"experiments/{pk}/").json() for pk in queued_ids):
            assert experiment["status"] == "queued"
            assert experiment["produced_by"]["revision"] in experiment["progress"]["waiting_for"]


def test_edited_plug_in_is_rejected_until_restored(idle_lab):
    source = Path(idle_lab.env["PYTHONPATH"]) / "flawed_learners.py"
    source.write_text(FLAWED_LEARNERS_SOURCE + "EDITED = True\n")
    try:
        responses = [
            idle_lab.http.post("experiments/", json=build_spec("sound")),
            idle_lab.http.post("studies/", json={"base": build_spec("sound")}),
        ]
    finally:
        source.write_text(FLAWED_LEARNERS_SOURCE)
    for response in responses:
        assert response.status_code == 400
        assert "flawed_learners of trial-learners 1.0 changed" in response.json()["message"]
    assert idle_lab.submit_experiment(build_spec("sound"))["status"] == "queued"


def test_evaluation_without_act_greedily_is_rejected(idle_lab):
    body = build_spec("always_explores", evaluation={"every": 10})
    (error,) = idle_lab.http.post("experiments/", json=body).json()["errors"]
    assert (error["field"], "`act_greedily`" in error["message"]) == ("evaluation", True)


@pytest.fixture(scope="class")
def lab(idle_lab):
    with run_worker(idle_lab, idle_lab.env["PYTHONPATH"]):
        yield idle_lab


@pytest.fixture(scope="module")
def other_user_token(idle_lab):
    idle_lab.run_command("users", "add", "other")
    return idle_lab.run_command("tokens", "issue", "other").stdout.strip()


class TestWithAWorker:
    def test_example_appears_in_api_schema_and_form(self, lab):
        algorithm = lab.http.get("algorithms/expected_sarsa/").json()
        assert algorithm["source"] == "argand-expected-sarsa 1.0"
        assert algorithm["columns"] == ["largest_error"]
        schemas = lab.http.get("schema/?format=json").json()["components"]["schemas"]
        assert schemas["ExpectedSarsaAgent"]["properties"]["alpha"]["maximum"] == 1

        agent = {"algorithm": "expected_sarsa", "alpha": 2}
        response = lab.http.post("experiments/", json=TINY_SPEC | {"agent": agent})
        assert (response.status_code, response.json()["errors"][0]["field"]) == (400, "agent.alpha")

        with log_in(lab) as web_client:
            headers = {"HX-Request": "true", "X-CSRFToken": web_client.cookies["csrftoken"]}
            form_data = {"agent.algorithm": "expected_sarsa"}
            form = web_client.post("/experiments/new/", data=form_data, headers=headers)
        assert "The chance of a uniformly drawn action." in form.text

    def test_example_learns_in_study_and_replays(self, lab):
        overrides = {"environment": {"name": "ring-8", "sensor": "position"}, "episodes": 100}
        base = build_spec("expected_sarsa", **overrides, evaluation={"every": 50})
        study = lab.http.post("studies/", json={"base": base, "grid": {"agent.alpha": [0.5, 1]}})
        page = lab.http.get(f"experiments/?study={study.json()['id']}&agent.alpha=1").json()
        (experiment,) = (lab.wait_for_experiment(row["id"]) for row in page["results"])
        assert experiment["summary"]["final_evaluation_steps"]["mean"] == 8
        assert experiment["summary"]["final_own"]["largest_error"]["mean"] > 0

        url = f"experiments/{experiment['id']}/trials/0/episodes/99/replay/"
        replay = wait_until(lambda: lab.http.get(url).json()["replay"])
        assert (replay["matches"], len(replay["trajectory"][0]["q"])) == (True, 4)

    @pytest.mark.parametrize(
        ("agent", "expected_message"),
        [
            ({"algorithm": "half_written"}, "of broken 1.0 cannot be used: SyntaxError"),
            ({"algorithm": "divides_by_count", "count": 0}, "failed: ZeroDivisionError"),
            ({"algorithm": "flawed_learners:Sound"}, "unknown algorithm"),
            ({"algorithm": "sound", "source": "def act(): ..."}, "unknown key"),
        ],
    )
    def test_invalid_agent_is_rejected_with_cause(self, lab, agent, expected_message):
        response = lab.http.post("experiments/", json=TINY_SPEC | {"agent": agent})
        assert (response.status_code, expected_message in response.text) == (400, True), (
            response.text
        )

    @pytest.mark.parametrize(
        ("name", "expected_message"),
        [
            ("raises", "RuntimeError: this learner always raises"),
            ("exits", "this learner always exits"),
            ("uncompilable", "getpid"),
            pytest.param("kills", "process died", marks=pytest.mark.slow),
        ],
    )
    def test_crash_fails_only_its_experiment(self, lab, other_user_token, name, expected_message):
        crashing = lab.submit_experiment(build_spec(name))
        other_user_headers = {"Authorization": f"Bearer {other_user_token}"}
        other = lab.http.post(
            "experiments/", json=build_spec("sound", reuse=False), headers=other_user_headers
        )
        other, crashing = (
            lab.wait_for_experiment(other.json()["id"]),
            lab.wait_for_experiment(crashing["id"], timeout=200),
        )
        assert (other["owner"], other["status"]) == ("other", "succeeded")
        assert crashing["status"] == "failed"
        assert expected_message in crashing["error"]
        lab.run_experiment(build_spec("sound", reuse=False))

    def test_non_finite_custom_metrics_give_valid_responses(self, lab):
        ids = [lab.run_experiment(build_spec("not_finite", seed=seed))["id"] for seed in (0, 1)]
        url = f"experiments/{ids[0]}/"
        paths = ["experiments/", url, f"{url}summary/", f"{url}trials/", f"{url}episodes/"]
        for column in ("undefined", "endless", "huge"):
            paths += [
                f"{url}curve/?metric={column}&iqm=true&smooth=3&bins=5&singles=0-2",
                f"{url}summary/?metric={column}",
                f"{url}summary/?metric={column}&interval=bootstrap",
                f"{url}episodes/?ordering=-{column}&limit=7",
                f"experiments/?ordering=summary.final_own.{column}.mean",
            ]
            comparison = lab.http.get(f"compare/?ids={ids[0]},{ids[1]}&metric={column}")
            assert comparison.status_code == 200 or "is not finite in experiment" in comparison.text
        for path in [*paths, f"compare/?ids={ids[0]},{ids[1]}"]:
            response = lab.http.get(path)
            assert response.status_code == 200, (path, response.text)
            json.loads(response.text, parse_constant=pytest.fail)

        for export in (
            f"{url}export.{{}}",
            f"{url}export.{{}}?table=trials",
            "experiments/export.{}",
        ):
            lines = lab.http.get(export.format("jsonl")).raise_for_status().text.splitlines()
            rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
            csv, parquet = (lab.http.get(export.format(kind)) for kind in ("csv", "parquet"))
            assert len(csv.text.splitlines()) - 1 == len(rows) > 0
            assert pq.read_table(io.BytesIO(parquet.content)).num_rows == len(rows)
        archive = lab.http.get(f"{url}archive.zip").content
        assert lab.http.post("archives/", content=archive).status_code == 201
