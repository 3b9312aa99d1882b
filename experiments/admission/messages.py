"""What the dispatcher and a handler process send each other."""

from typing import Any, NamedTuple

from experiments.api.polling import PollRequest

CHUNK_BYTES = 128 * 2**10


class RequestMessage(NamedTuple):
    environ: dict[str, Any]
    body_prefix: bytes
    is_body_complete: bool  # If not, the handler fetches the rest with `ReadBodyMessage`.
    is_heavy: bool


class ReadBodyMessage(NamedTuple):
    """The reply is the body's next chunk, empty at its end, or None if it cannot be read."""


class PromotionMessage(NamedTuple):
    """The request has exceeded the light limits. The reply is whether it has a heavy slot.

    Without one, a request that `is_restartable` exits its process, and any other continues.
    """

    user_id: int | None
    is_restartable: bool


class ResponseMessage(NamedTuple):
    status: str
    headers: list[tuple[str, str]]
    body: bytes | None  # If None, raw chunks follow, and an empty one ends them.
    user_id: int | None
    poll: PollRequest | None
