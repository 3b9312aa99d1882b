"""The response of a page while the database is unavailable."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from experiments.api import errors
from experiments.core.outages import is_outage
from experiments.monitoring.health import diagnose_outage


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        """Return None for a bug, which Django then logs and reports with a 500."""
        if not is_outage(error):
            return None
        if request.path == "/metrics":
            return errors.convert_error(error)
        # Rendered without the request, whose user cannot be loaded.
        context = {"title": "The lab is unavailable", "reason": diagnose_outage(error).message}
        body = render_to_string("error.html", context)
        return HttpResponse(body, status=503, headers=errors.RETRY_AFTER_HEADERS)
