"""An in-process API client on the test database, and a worker that runs on demand."""

from django.contrib.auth.models import User
from rest_framework.test import APIClient

from experiments.accounts.users import issue_token

TINY_SPEC = {
    "environment": {"name": "ring-8"},
    "agent": {"algorithm": "complex_q"},
    "trials": 5,
    "episodes": 20,
}


class ApiUser:
    """A user and an authenticated client, whose paths are relative to /api/v1/."""

    def __init__(self, name, admin=False):
        self.user = User.objects.create_user(name, is_superuser=admin)
        self.client = APIClient()
        self.client.credentials(HTTP_AUTHORIZATION=f"Bearer {issue_token(self.user, 'tests')}")

    def get(self, path, **query):
        return self.client.get(f"/api/v1/{path}", query or None)

    def post(self, path, body=None, **options):
        return self.client.post(f"/api/v1/{path}", body, format="json", **options)

    def post_text(self, path, text):
        return self.client.post(f"/api/v1/{path}", text, content_type="application/json")

    def patch(self, path, body, **options):
        return self.client.patch(f"/api/v1/{path}", body, format="json", **options)

    def delete(self, path, **options):
        return self.client.delete(f"/api/v1/{path}", **options)

    def submit_experiment(self, **overrides):
        response = self.post("experiments/", TINY_SPEC | overrides)
        assert response.status_code == 201, response.content
        return response.json()

    def get_experiment(self, experiment):
        return self.get(f"experiments/{experiment['id']}/").json()

    def run_experiment(self, **overrides):
        submitted = self.submit_experiment(**overrides)
        run_queued_work()
        return self.get_experiment(submitted)


def run_queued_work():
    """Run a worker in this process until the queue is empty."""
    from workers.runner import Runner

    runner = Runner(is_stopping=lambda: False)
    runner.drain_queue()
    runner.shut_down()
