"""Authentication, error pages and idempotent form handling, shared by all views."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import render
from django.views.decorators.cache import cache_control
from django.views.decorators.gzip import gzip_page
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh
from pydantic import ConfigDict

from agents.errors import SpecError
from agents.validation import Strict, compute_content_hash, parse_model
from experiments.api.request_parsing import get_request_user
from experiments.core import idempotency, json_input
from experiments.core.errors import BusyError, ConflictError, ForbiddenError, NotFoundError
from experiments.models import Study

View = Callable[..., HttpResponseBase]
# A handler takes the user, a primary key and the POST data.
ActionHandlers = dict[str, Callable[[User, int, Any], object]]


class WebQueryParams(Strict):
    """The query parameters of a view. Unknown names are ignored: scripts store state there too."""

    model_config = ConfigDict(strict=False, extra="ignore")


def page_view(*methods: str) -> Callable[[View], View]:
    """Return a decorator that requires a login and one of `methods` (by default GET)."""
    allowed_methods = list(methods or ["GET"])
    allowed_methods += ["HEAD"] if "GET" in allowed_methods else []

    def decorate_view(view: View) -> View:
        @gzip_page
        @cache_control(private=True, no_cache=True)
        @require_http_methods(allowed_methods)
        @wraps(view)
        def wrapped_view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            return _call_view(view, request, arguments)

        return wrapped_view

    return decorate_view


def parse_query_params[Q: WebQueryParams](request: HttpRequest, model: type[Q]) -> Q:
    return parse_model(model, {name: value for name, value in request.GET.items() if value})


def run_form_once(request: HttpRequest, body: Any, create: Callable[[], int]) -> int:
    """Return the id from `create`, which runs once for each rendered form and `body`."""
    nonce = request.POST.get("nonce")
    key = nonce and compute_content_hash([nonce, request.path, body])
    return idempotency.run_idempotently(get_request_user(request), key, body, create)


def dispatch_action(request: HttpRequest, actions: ActionHandlers, name: str, pk: int) -> int:
    """Run `actions[name]` on `pk`. A rejection becomes a message on the next page.

    Returns the id of the page to show next: that of a study which the action returned, or `pk`.
    """
    if name not in actions:
        raise NotFoundError(f"There is no action {name!r}.")

    def run_action() -> int:
        result = actions[name](get_request_user(request), pk, request.POST)
        return result.pk if isinstance(result, Study) else pk

    try:
        return run_form_once(request, request.POST.dict() | {"csrfmiddlewaretoken": ""}, run_action)
    except (SpecError, ConflictError) as error:
        messages.error(request, str(error)[:1000])
        return pk


def _call_view(view: View, request: HttpRequest, arguments: dict[str, Any]) -> HttpResponseBase:
    if not request.user.is_authenticated:
        if is_htmx_request(request) or _is_scripted_submission(request):
            return HttpResponse(status=401)  # No redirect, so that the page keeps its input.
        next_url = request.get_full_path() if request.method != "POST" else "/"
        return redirect_to_login(next_url, settings.LOGIN_URL)
    try:
        json_input.check_storable(arguments | dict(request.GET.lists()))
        response = view(request, **arguments)
        if _is_scripted_submission(request) and isinstance(response, HttpResponseRedirect):
            return HttpResponseClientRedirect(response.url)
        return response
    except SpecError as error:
        return _render_error(request, 400, "Invalid request", error)
    except ForbiddenError as error:
        return _render_error(request, 403, "Permission denied", error)
    except NotFoundError as error:
        return _render_error(request, 404, "Not found", error)
    except ConflictError as error:
        return _render_error(request, 409, "That cannot be done now", error)
    except BusyError as error:
        return _render_error(request, 503, "The lab is busy", error)


def is_htmx_request(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def is_submission(request: HttpRequest) -> bool:
    """Whether a form is to be saved. A partial POST only validates and renders it."""
    return request.method == "POST" and not is_htmx_request(request)


def _is_scripted_submission(request: HttpRequest) -> bool:
    """Whether submit.js sent it, which has to follow a redirect itself."""
    return "Argand-Submit" in request.headers


def _render_error(request: HttpRequest, status: int, title: str, reason: object) -> HttpResponse:
    if is_htmx_request(request) and request.method == "GET":
        return HttpResponseClientRefresh()  # The page is stale.
    return render(request, "error.html", {"title": title, "reason": reason}, status=status)
