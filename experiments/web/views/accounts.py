"""Login, password change and token management."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.cache import add_never_cache_headers

from agents.errors import SpecError
from experiments.accounts import users
from experiments.accounts.login_throttle import LoginThrottledError
from experiments.api.request_parsing import get_request_user
from experiments.web.view_helpers import page_view, run_form_once


class ThrottledLoginView(LoginView):
    template_name = "login.html"

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        for error in form.non_field_errors().as_data():
            if isinstance(error, LoginThrottledError):
                response.status_code, response["Retry-After"] = 429, error.seconds
        return response


@page_view("GET", "POST")
def change_password(request: HttpRequest) -> HttpResponse:
    form = PasswordChangeForm(get_request_user(request), request.POST or None)
    if not form.is_valid():
        return render(request, "password.html", {"form": form})
    update_session_auth_hash(request, form.save())
    messages.success(request, "Your password is changed. Your other browsers are logged out.")
    return redirect("history")


@page_view("GET", "POST")
def manage_tokens(request: HttpRequest) -> HttpResponse:
    """List and issue tokens. There is no redirect, which would require storing the new token."""
    context: dict[str, Any] = {"lab_url": request.build_absolute_uri("/").rstrip("/")}
    if request.method == "POST":
        name, read_only = request.POST.get("name", ""), "read_only" in request.POST

        def issue_token() -> int:
            context["new_token"] = users.issue_token(get_request_user(request), name, read_only)
            return get_request_user(request).pk

        try:
            run_form_once(request, [name, read_only], issue_token)
            context["is_repeat"] = "new_token" not in context
        except SpecError as error:
            context |= {"error": error, "name": name, "read_only": read_only}
    context["tokens"] = users.list_user_tokens(get_request_user(request))
    response = render(request, "tokens.html", context)
    add_never_cache_headers(response)
    return response


@page_view("POST")
def revoke_token(request: HttpRequest, id: int) -> HttpResponse:
    token = users.revoke_token(id, owner=get_request_user(request))
    messages.success(request, f"The token “{token.name}” no longer works.")
    return redirect("tokens")
