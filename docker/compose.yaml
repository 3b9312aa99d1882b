# docs/guides/deployment.md says how to make docker/.env, which holds the two passwords.
name: argand

x-servers: &servers
  DATABASE_URL: postgresql://argand:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres:5432/argand
  REDIS_URL: redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0
  ARGAND_PLAINTEXT: servers  # Compose's network does not leave this machine.

x-argand: &argand
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  web:
    <<: *argand
    command: [web, --host, 0.0.0.0]
    environment:
      <<: *servers
      ARGAND_PLAINTEXT: servers,${ARGAND_PLAINTEXT:-}
      ARGAND_HSTS_SECONDS: ${ARGAND_HSTS_SECONDS:-}
      ARGAND_PUBLIC_URL: ${ARGAND_PUBLIC_URL:-}
      ARGAND_ALLOWED_HOSTS: ${ARGAND_ALLOWED_HOSTS:-}
    ports: ["${ARGAND_BIND:-127.0.0.1}:${ARGAND_PORT:-8000}:8000"]
    volumes: ["home:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      timeout: 10s
      start_period: 5m

  worker:
    <<: *argand
    command: [worker, --workers, "${ARGAND_WORKERS:-2}"]
    environment: *servers
    healthcheck:
      test: [CMD, argand-lab, worker, --check]
      interval: 60s
      timeout: 30s
      start_period: 5m

  postgres:
    image: postgres:${POSTGRES_VERSION:-18}
    entrypoint: [sh, /select-pgdata.sh, /var/lib/postgresql, docker-entrypoint.sh]
    configs: [{source: select-pgdata, target: /select-pgdata.sh}]
    command: [postgres, -c, max_connections=300, -c, work_mem=16MB, -c, jit=off]
    environment:
      POSTGRES_USER: argand
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      # Over TCP, which the image's temporary server of the first start does not open.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=argand]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:8
    command: [redis-server, /etc/argand-redis.conf]
    configs: [{source: redis, target: /etc/argand-redis.conf}]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in docker/.env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

configs:
  select-pgdata:
    file: select-pgdata.sh
  redis:
    content: |
      requirepass ${REDIS_PASSWORD:?set it in docker/.env}
      save ""

volumes:
  home:
  postgres:
