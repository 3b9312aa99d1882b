"""Notifies workers of new work. A notification may be lost, because idle workers also poll."""

import logging
import os

from celery import Celery
from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError
from redis.exceptions import RedisError

TASK_NAME = "argand.work"
QUEUE_NAME = "argand"
_TIMEOUT_SECONDS = 1
_UNACKED_KEY_OPTIONS = ("unacked_key", "unacked_index_key", "unacked_mutex_key")

logger = logging.getLogger(__name__)

# Celery prefers these variables to its configuration, and they can only be another application's.
for _name in [name for name in os.environ if name.startswith("CELERY_")]:
    del os.environ[_name]


def create_app(redis_url: str) -> Celery:
    # The broker's URL only labels Celery's log messages.
    celery = Celery("argand", broker="redis://REDIS_URL", fixups=[], set_as_current=False)
    celery.conf.update(
        task_default_queue=QUEUE_NAME,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_transport="experiments.execution.celery_transport:Transport",
        broker_connection_timeout=_TIMEOUT_SECONDS,
        broker_transport_options={
            "url": redis_url,
            # By default, all applications in a Redis database share their unacknowledged messages.
            **{key: f"{QUEUE_NAME}:{key}" for key in _UNACKED_KEY_OPTIONS},
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "max_retries": 0,
        },
    )
    return celery


app = create_app(settings.REDIS_URL)


def notify_worker_on_commit() -> None:
    transaction.on_commit(notify_worker)


def notify_worker() -> None:
    """Notify one worker. If it finds work, it notifies the next."""
    try:
        app.send_task(TASK_NAME)
    except (OperationalError, RedisError, OSError) as error:
        logger.warning("Redis is unreachable (%s); workers will poll.", type(error).__name__)
