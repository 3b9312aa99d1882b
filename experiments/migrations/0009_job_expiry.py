from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("experiments", "0008_health")]

    operations = [
        migrations.AddField(
            model_name="job", name="expires_at", field=models.DateTimeField(null=True)
        ),
    ]
