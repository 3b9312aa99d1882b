from django.db import connection


def test_connections_are_limited_and_compress_with_lz4(db):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('statement_timeout'), current_setting('temp_file_limit'),"
            " setting = 'lz4' OR NOT 'lz4' = ANY(enumvals)"
            " FROM pg_settings WHERE name = 'default_toast_compression'"
        )
        assert cursor.fetchone() == ("1min", "4GB", True)
