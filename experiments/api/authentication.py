"""Bearer token authentication, the API's only scheme."""

from typing import NoReturn

from django.contrib.auth.models import User
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request

from experiments.accounts import login_throttle
from experiments.accounts.users import find_token
from experiments.core.errors import ForbiddenError
from experiments.models import Token

_INVALID_TOKEN_MESSAGE = "This token is unknown or revoked, or its user is disabled."


class BearerTokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token]:
        match request.META.get("HTTP_AUTHORIZATION", "").split(maxsplit=1):
            case [scheme, raw_token] if scheme.lower() == "bearer":
                token = find_token(raw_token.strip()) or _reject_token(request)
            case _:
                raise exceptions.NotAuthenticated("Send the header `Authorization: Bearer TOKEN`.")
        # Here rather than in a permission class, which a view could replace.
        if token.read_only and request.method not in SAFE_METHODS:
            raise ForbiddenError("This token is read-only.")
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def _reject_token(request: Request) -> NoReturn:
    """Throttle only invalid tokens, since all users may share one IP address."""
    try:
        login_throttle.TOKENS_BY_ADDRESS.record_attempt(login_throttle.get_client_address(request))
    except login_throttle.LoginThrottledError as error:
        message = f"{_INVALID_TOKEN_MESSAGE} This IP address has sent too many invalid tokens."
        raise exceptions.Throttled(error.seconds, message) from None
    raise exceptions.AuthenticationFailed(_INVALID_TOKEN_MESSAGE)
