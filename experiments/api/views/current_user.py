"""The authenticated user."""

from datetime import datetime

from pydantic import ConfigDict
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.request_parsing import get_request_user
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.core.base_schemas import ResponseModel


class TokenResponse(ResponseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    name: str
    read_only: bool
    created_at: datetime


class CurrentUserResponse(ResponseModel):
    username: str
    admin: bool
    """An administrator may change and delete other users' resources."""
    token: TokenResponse | None
    """The token that authenticated this request."""


class CurrentUserViewSet(ResourceViewSet):
    @declare_operation(responses=CurrentUserResponse)
    def list(self, request: Request) -> Response:
        """Get the user and the permissions of this request's token."""
        user = get_request_user(request)
        token = TokenResponse.model_validate(request.auth) if request.auth else None
        return Response(
            CurrentUserResponse(username=user.username, admin=user.is_superuser, token=token)
        )
