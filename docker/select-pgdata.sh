#!/bin/sh
# Usage: select-pgdata.sh VOLUME COMMAND...
# Runs COMMAND with PGDATA set to the cluster in VOLUME, so that no empty one is created beside it.
# Images before PostgreSQL 18 kept the cluster at the volume's root.
set -eu
volume=$1
shift

export PGDATA="$volume/$PG_MAJOR/docker"
for directory in "$PGDATA" "$volume" "$volume"/*/docker; do
    [ -s "$directory/PG_VERSION" ] || continue
    major=$(cat "$directory/PG_VERSION")
    if [ "$major" != "$PG_MAJOR" ]; then
        echo "The volume holds data of PostgreSQL $major, and this image is $PG_MAJOR." \
            "Add POSTGRES_VERSION=$major to docker/.env, and start again." >&2
        exit 1
    fi
    PGDATA=$directory
    break
done
exec "$@"
