import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0003_views"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Wording",
            fields=[
                ("experiment_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("content", models.TextField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="experiment",
            name="queue",
        ),
        migrations.AlterField(
            model_name="trial",
            name="trial_set",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                to="experiments.trialset",
            ),
        ),
        migrations.AddIndex(
            model_name="batch",
            index=models.Index(
                condition=models.Q(("lease__isnull", False)), fields=["lease"], name="leased"
            ),
        ),
        migrations.AddIndex(
            model_name="experiment",
            index=models.Index(
                condition=models.Q(
                    ("status__in", ("succeeded", "failed", "cancelled")), _negated=True
                ),
                fields=["owner", "size", "id"],
                name="queue",
            ),
        ),
    ]
