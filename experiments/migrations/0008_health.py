from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0007_released_defaults"),
    ]

    operations = [
        migrations.CreateModel(
            name="DiskStatus",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("measured_at", models.DateTimeField(null=True)),
                ("total_bytes", models.BigIntegerField(null=True)),
                ("free_bytes", models.BigIntegerField(null=True)),
                ("min_free_bytes", models.BigIntegerField(null=True)),
                ("wal_position", models.BigIntegerField(null=True)),
                ("is_low", models.BooleanField(db_default=False)),
                ("write_failed_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="experiment",
            name="resumed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="error",
            field=models.TextField(blank=True, db_default=""),
        ),
    ]
