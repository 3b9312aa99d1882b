import io

import pandas as pd
import pytest

from experiments.results.analysis import transposition
from experiments.results.storage import trial_reader
from tests.support.results import make_trial_results, store_experiment


class ExperimentClient:
    """Reads one experiment through the API."""

    def __init__(self, user, experiment):
        self.user, self.experiment = user, experiment

    def get(self, path, **query):
        return self.user.get(f"experiments/{self.experiment.pk}/{path}", **query)

    def get_json(self, path="", **query):
        response = self.get(path, **query)
        assert response.status_code == 200, response.content
        return response.json()

    def get_error_field(self, path, **query):
        """Assert a 400 response, and return the field of its first error."""
        response = self.get(path, **query)
        assert response.status_code == 400, response.content
        return response.json()["errors"][0]["field"]

    def get_export(self, extension, **query):
        response = self.get(f"export.{extension}", **query)
        assert response.status_code == 200, response.content
        return response.getvalue()

    def get_frame(self, **query):
        return pd.read_parquet(io.BytesIO(self.get_export("parquet", **query)))

    def get_matrix(self, column, **query):
        """Return `column` of the export as a matrix [trial, episode]."""
        return (
            self.get_frame(**query).pivot(index="trial", columns="episode")[column].to_numpy(float)
        )


@pytest.fixture
def create_client(owner):
    return lambda experiment: ExperimentClient(owner, experiment)


@pytest.fixture
def stored(owner, create_client):
    """23 trials of 45 episodes, with one custom metric and 4 evaluations."""
    results = make_trial_results(23, 45, evaluations=4)
    return create_client(store_experiment(owner, results, evaluation={"every": 10}, max_steps=1000))


@pytest.fixture(params=["one chunk", "many chunks"])
def _chunk_sizes(request, monkeypatch):
    """Run the test again with the code paths of a large experiment."""
    if request.param == "many chunks":
        monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 100)
        monkeypatch.setattr(transposition, "MAX_IN_MEMORY_BYTES", 500)
        monkeypatch.setattr(transposition, "VALUES_PER_BLOCK", 100)
