"""Workers contend for studies of small experiments, while users cancel and resume them."""

import random
import time

import pytest

from tests.support.api import TINY_SPEC
from tests.support.lab import Lab, wait_until


@pytest.mark.slow
def test_batch_groups_survive_cancellation_reuse_and_kills(tmp_path):
    rng = random.Random(1)
    with Lab(tmp_path / "lab", workers=6) as lab:

        def submit_study(trials, reuse):
            grid = {"seed": list(range(250)), "trials": trials, "episodes": [60, 150]}
            response = lab.http.post(
                "studies/", json={"base": TINY_SPEC | {"reuse": reuse}, "grid": grid}
            )
            return f"studies/{response.json()['id']}/"

        studies = [
            submit_study([5, 9], True),
            submit_study([7, 12], True),
            submit_study([5, 9], False),
        ]
        for iteration in range(30):
            action = rng.choice(["cancel/", "resume/", "resume/"])
            assert lab.http.post(rng.choice(studies) + action).status_code in (200, 409)
            if iteration in (5, 14):
                rng.choice(lab.list_processes("worker")[1:]).kill()
            time.sleep(0.1)
        for study in studies:
            lab.http.post(study + "resume/")
        wait_until(
            lambda: {lab.http.get(study).json()["status"] for study in studies} == {"succeeded"}
        )

        distinct = "count(DISTINCT spec), count(DISTINCT (spec, summary))"
        assert lab.execute_sql(f"SELECT {distinct} FROM experiments_experiment") == [(2000, 2000)]
        assert lab.execute_sql("SELECT count(*) FROM experiments_trial") == [(500 * (12 + 5 + 9),)]
        assert "deadlock" not in lab.read_log("postgres")
