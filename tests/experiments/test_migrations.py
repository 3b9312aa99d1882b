from django.core.management import call_command
from django.db import connection

from experiments import jobs, steering
from tests.support.api import TINY, work
from tests.support.queue import claim, expire_leases


def test_the_migrations_match_the_models(db, capsys):
    call_command("makemigrations", "experiments", check=True, dry_run=True)
    assert "No changes detected" in capsys.readouterr().out


def migrate(*target):
    connection.check_constraints()  # A table with checks pending cannot be altered.
    call_command("migrate", "experiments", *target, verbosity=0)


def test_a_lab_with_the_first_schema_opens_whole(owner):
    def shown():
        paths = ["experiments/", "studies/", "environments/ours/", f"{path}curve/"]
        exported = b"".join(owner.get(f"{path}export.csv").streaming_content)
        answers = list(map(owner.get, paths))
        assert {one.status_code for one in answers} == {200}
        return exported, [one.json() for one in answers]

    def found(**query):
        return [one["id"] for one in owner.get("experiments/", **query).json()["results"]]

    migrate("0003")
    maze = {"kind": "maze", "layout": "#####\n#S.G#\n#####"}
    assert owner.post("environments/", {"name": "ours", "environment": maze}).status_code == 201
    older = owner.run(name="older", notes="迷路", tags=["kept"], environment={"name": "ours"})
    path = f"experiments/{older['id']}/"
    study = owner.post("studies/", {"base": TINY, "grid": {"seed": [1, 2, 3]}}).json()
    assert claim()
    expire_leases()
    before = shown()

    migrate()
    assert shown() == before
    assert found(search="old 迷") == found(tag="kept") == [older["id"]]
    owner.patch(path, {"name": "renamed"})
    assert (found(search="older"), found(search="renamed")) == ([], [older["id"]])
    jobs.verify(owner.user, steering.find(older["id"]), jobs.VerifyRequest())
    work()
    assert owner.get(f"{path}verify/").json()["matches"]
    assert len(found(study=study["id"], status="succeeded")) == 3
