"""Renames models and fields, and the authentication backend that login sessions name."""

from contextlib import suppress
from typing import Any

from django.contrib.sessions.backends.db import SessionStore
from django.core import signing
from django.db import migrations

BACKEND_KEY = "_auth_user_backend"
OLD_BACKEND = "experiments.sign_ins.ThrottledBackend"
NEW_BACKEND = "experiments.accounts.login_throttle.ThrottledBackend"

# PL/pgSQL bodies are text, so unlike views and indexes they do not follow a renamed table.
TRIGGERS = """
DROP FUNCTION experiments_add_wordings, experiments_change_wording CASCADE;

CREATE FUNCTION experiments_insert_search_texts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO experiments_searchtext (experiment_id, content)
    SELECT id, name || ' ' || notes FROM inserted;
    RETURN NULL;
END $$;

CREATE FUNCTION experiments_sync_search_text() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM experiments_searchtext WHERE experiment_id = OLD.id;
    ELSE
        UPDATE experiments_searchtext SET content = NEW.name || ' ' || NEW.notes
        WHERE experiment_id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER search_text_on_insert AFTER INSERT ON experiments_experiment
REFERENCING NEW TABLE AS inserted EXECUTE FUNCTION experiments_insert_search_texts();

CREATE TRIGGER search_text_on_update AFTER UPDATE OF name, notes ON experiments_experiment
FOR EACH ROW WHEN ((OLD.name, OLD.notes) IS DISTINCT FROM (NEW.name, NEW.notes))
EXECUTE FUNCTION experiments_sync_search_text();

CREATE TRIGGER search_text_on_delete AFTER DELETE ON experiments_experiment FOR EACH ROW
EXECUTE FUNCTION experiments_sync_search_text();
"""


def rename_session_backend(apps: Any, schema_editor: Any) -> None:
    """Keep users logged in: Django ignores a session whose backend is not in the settings."""
    store = SessionStore()
    for session in apps.get_model("sessions", "Session").objects.iterator():
        with suppress(signing.BadSignature):  # Signed with another lab's key, so already invalid.
            data = signing.loads(session.session_data, salt=store.key_salt)
            if data.get(BACKEND_KEY) == OLD_BACKEND:
                session.session_data = store.encode(data | {BACKEND_KEY: NEW_BACKEND})
                session.save(update_fields=["session_data"])


class Migration(migrations.Migration):
    dependencies = [("experiments", "0009_job_expiry"), ("sessions", "0001_initial")]

    operations = [
        migrations.RenameModel("Wording", "SearchText"),
        migrations.RenameModel("PreparedCurve", "PrecomputedCurve"),
        migrations.RenameModel("SignInAttempts", "LoginAttempts"),
        migrations.RenameField("trialset", "handed_out", "dispatched_count"),
        migrations.RenameField("batch", "losses", "lease_expiry_count"),
        migrations.RenameField("batch", "crashes", "crash_count"),
        migrations.RunSQL([TRIGGERS]),
        migrations.RunPython(rename_session_backend),
    ]
