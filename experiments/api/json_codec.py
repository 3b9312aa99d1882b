"""DRF's JSON parser, renderer and content negotiation."""

from typing import IO, Any

import orjson
from pydantic import BaseModel
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer

from experiments.core import json_input


class JSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        """`RequestLimitMiddleware` has already limited the size of `stream`."""
        body = stream.read()
        return json_input.load_json(body) if body else {}


class JSONRenderer(BaseRenderer):
    """Encodes pydantic models and NumPy arrays directly. NaN and Infinity become null."""

    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: Any = None, context: Any = None) -> bytes:
        return b"" if data is None else encode_json(data)


def encode_json(data: Any) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(data, default=BaseModel.model_dump, option=options)


class JSONContentNegotiation(BaseContentNegotiation):
    """Default to JSON: `curl -d` labels any body as a form, and an export's URL has its format."""

    def select_parser(self, request: Any, parsers: Any) -> BaseParser:
        media_type = request.content_type.partition(";")[0].strip().lower()
        return next((parser for parser in parsers if parser.media_type == media_type), parsers[0])

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
