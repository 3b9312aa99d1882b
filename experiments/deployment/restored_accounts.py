"""Keeping a lab's current credentials when a backup of the same lab replaces its database.

Both scripts run in the restore's transaction, so the backup's credentials are never committed.
A user is identified by name and creation time, which tells another lab's `admin` from this one's.
"""

ACCOUNT_TABLES = {"auth_user", "knox_authtoken", "experiments_token", "django_session"}

SAVE_ACCOUNTS_SQL = """
CREATE TEMP TABLE current_users AS TABLE auth_user;
CREATE TEMP TABLE current_hashes AS TABLE knox_authtoken;
CREATE TEMP TABLE current_tokens AS TABLE experiments_token;
CREATE TEMP TABLE current_sessions AS TABLE django_session;
"""

# Users who were added after the backup are kept too. Otherwise a second restore, of a later
# backup, would find no record of what had been revoked for them.
REAPPLY_ACCOUNTS_SQL = """
RESET search_path;
CREATE TEMP VIEW user_ids AS SELECT current_users.id AS previous_id, auth_user.id
    FROM current_users JOIN auth_user USING (username, date_joined);
DO $$ BEGIN
IF NOT EXISTS (SELECT FROM user_ids) THEN RETURN; END IF;

UPDATE auth_user SET (password, is_active, is_superuser, is_staff, last_login)
    = (c.password, c.is_active, c.is_superuser, c.is_staff, c.last_login)
    FROM current_users c JOIN user_ids ON previous_id = c.id WHERE user_ids.id = auth_user.id;
INSERT INTO auth_user (username, date_joined, password, is_active, is_superuser, is_staff,
        last_login, first_name, last_name, email)
    SELECT username, date_joined, password, is_active, is_superuser, is_staff,
        last_login, first_name, last_name, email
    FROM current_users WHERE username NOT IN (SELECT username FROM auth_user) ORDER BY id;

DELETE FROM knox_authtoken WHERE user_id IN (SELECT id FROM user_ids);
DELETE FROM experiments_token WHERE hashed_id NOT IN (SELECT digest FROM knox_authtoken);
INSERT INTO knox_authtoken (digest, token_key, created, expiry, user_id)
    SELECT digest, token_key, created, expiry, user_ids.id
    FROM current_hashes JOIN user_ids ON previous_id = user_id;
PERFORM setval(pg_get_serial_sequence('experiments_token', 'id'), max(id))
    FROM (SELECT id FROM experiments_token UNION SELECT id FROM current_tokens) ids;
INSERT INTO experiments_token (id, hashed_id, name, read_only)
    SELECT CASE WHEN id IN (SELECT id FROM experiments_token)
            THEN nextval(pg_get_serial_sequence('experiments_token', 'id')) ELSE id END,
        hashed_id, name, read_only
    FROM current_tokens WHERE hashed_id IN (SELECT digest FROM knox_authtoken);

DELETE FROM django_session;
INSERT INTO django_session (session_key, session_data, expire_date)
    SELECT session_key, session_data, expire_date FROM current_sessions;
END $$;
"""
