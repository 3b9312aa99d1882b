from django.db import models


class Facet(models.Model):
    """One parameter, summary statistic or tag of an experiment, such as ("agent.alpha", 0.25).

    Its primary key is one index over all of them, whatever parameters a plug-in brings.
    Triggers on the experiments' table maintain the rows.
    """

    pk = models.CompositePrimaryKey("path", "value", "experiment_id")
    path = models.TextField(db_collation="C")
    value = models.JSONField()
    experiment_id = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.path} = {self.value}"


class SearchText(models.Model):
    """An experiment's name and notes, maintained by triggers.

    Their index is costly to write, and in a separate table a status change does not rewrite it.
    """

    experiment_id = models.BigIntegerField(primary_key=True)
    content = models.TextField()

    def __str__(self) -> str:
        return self.content
