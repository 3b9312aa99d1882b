"""Errors of the services. Invalid fields raise `agents.errors.SpecError` instead."""


class ServiceError(Exception):
    """An expected error, whose message is for the user."""


class NotFoundError(ServiceError):
    """The resource does not exist, or is deleted."""


class ConflictError(ServiceError):
    """The request is valid, but conflicts with the resource's current state."""


class PreconditionFailedError(ConflictError):
    """The resource no longer has the ETag on which the request was conditional."""


class ForbiddenError(ServiceError):
    """The user lacks permission for the request."""


class BusyError(ServiceError):
    """The service is overloaded, and the same request can be retried later."""
