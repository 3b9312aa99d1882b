"""Keeps the wordings, and moves the index of text to them."""

from django.db import migrations

INDEX = "CREATE INDEX by_text ON {} USING gin (experiments_grams({})) WITH (gin_pending_list_limit = 64)"

TRIGGERS = """
CREATE FUNCTION experiments_add_wordings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO experiments_wording (experiment_id, content)
    SELECT id, name || ' ' || notes FROM added;
    RETURN NULL;
END $$;

CREATE FUNCTION experiments_change_wording() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM experiments_wording WHERE experiment_id = OLD.id;
    ELSE
        UPDATE experiments_wording SET content = NEW.name || ' ' || NEW.notes
        WHERE experiment_id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER wordings_of_added AFTER INSERT ON experiments_experiment
REFERENCING NEW TABLE AS added EXECUTE FUNCTION experiments_add_wordings();

CREATE TRIGGER wording_of_changed AFTER UPDATE OF name, notes ON experiments_experiment
FOR EACH ROW WHEN ((OLD.name, OLD.notes) IS DISTINCT FROM (NEW.name, NEW.notes))
EXECUTE FUNCTION experiments_change_wording();

CREATE TRIGGER wording_of_purged AFTER DELETE ON experiments_experiment FOR EACH ROW
EXECUTE FUNCTION experiments_change_wording();
"""

MOVE = (
    "SET LOCAL statement_timeout = 0",
    "DROP INDEX by_text",
    "INSERT INTO experiments_wording (experiment_id, content)"
    " SELECT id, name || ' ' || notes FROM experiments_experiment",
    INDEX.format("experiments_wording", "content"),
    TRIGGERS,
)

UNDO = (
    "DROP FUNCTION experiments_add_wordings, experiments_change_wording CASCADE",
    "DROP INDEX by_text",
    "DELETE FROM experiments_wording",
    INDEX.format("experiments_experiment", "name || ' ' || notes"),
)


class Migration(migrations.Migration):
    dependencies = [("experiments", "0004_cheaper_writes")]

    operations = [migrations.RunSQL(MOVE, UNDO)]
