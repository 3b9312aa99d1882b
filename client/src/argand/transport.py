"""An HTTP transport with idempotent retries."""

import json
import logging
import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import httpx

from argand.certificates import get_tls_verification
from argand.errors import FieldError, Refused, Unreachable
from argand.logins import Login, is_loopback
from argand.specs import encode_json

_RETRYABLE_STATUSES = (429, 502, 503, 504)
# A mistyped URL or a stopped lab should be reported promptly.
_FIRST_CONNECTION_TIMEOUT_SECONDS = 2.0
_MAX_PAGE_SIZE = 1000

logger = logging.getLogger("argand")


class Transport:
    def __init__(self, login: Login, retry_timeout: float) -> None:
        self.url, self.retry_timeout = login.url, retry_timeout
        self._has_responded = False
        is_plaintext = login.url.lower().startswith("http://")
        self._needs_probe = is_plaintext and not is_loopback(login.url)
        self._http = httpx.Client(
            base_url=f"{login.url}/api/v1/",
            headers={"Authorization": f"Bearer {login.token}"},
            timeout=httpx.Timeout(120, connect=10),
            trust_env=not is_loopback(login.url),  # A proxy's loopback is another machine's.
            # Plain HTTP has no use for certificates, whose loading is a tenth of a command.
            verify=not is_plaintext and get_tls_verification(login.url),
        )

    def close(self) -> None:
        self._http.close()

    def get(
        self, path: str, query: Mapping[str, Any] | None = None, retry_timeout: float | None = None
    ) -> Any:
        request = self._http.build_request("GET", path, params=_drop_null_params(query))
        if retry_timeout is not None:  # An unresponsive lab must not delay a wait's timeout.
            request.extensions["timeout"] = httpx.Timeout(min(30, max(2, retry_timeout))).as_dict()
        return self._send_with_retries(request, self._parse_json, retry_timeout)

    def send_json(self, method: str, path: str, body: Any = None) -> Any:
        """Every attempt has the same idempotency key, so the lab executes the request once."""
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
        request = self._http.build_request(
            method, path, content=encode_json(body or {}), headers=headers
        )
        return self._send_with_retries(request, self._parse_json)

    def delete(self, path: str) -> None:
        self._send_with_retries(self._http.build_request("DELETE", path), httpx.Response.read)

    def iterate_results(
        self, path: str, query: Mapping[str, Any], limit: int | None
    ) -> Iterator[Any]:
        """Only the cursor is taken from `next`, whose host may be wrong behind a proxy."""
        cursor, remaining = None, float("inf") if limit is None else limit
        while remaining > 0:
            page = self.get(
                path, {**query, "limit": min(remaining, _MAX_PAGE_SIZE), "cursor": cursor}
            )
            yield from page["results"]
            if not page["next"]:
                return
            cursor, remaining = (
                httpx.URL(page["next"]).params["cursor"],
                remaining - len(page["results"]),
            )

    def download_file(self, path: str, query: Mapping[str, Any], file: BinaryIO) -> None:
        """Write the response body to `file`.

        An interrupted download restarts from the beginning.
        """

        def write_body(response: httpx.Response) -> None:
            if "Content-Disposition" not in response.headers:
                raise self._build_unexpected_response_error(response)
            file.seek(0)
            file.truncate()
            file.writelines(response.iter_bytes())

        self._send_with_retries(
            self._http.build_request("GET", path, params=_drop_null_params(query)), write_body
        )

    def _send_with_retries(
        self,
        request: httpx.Request,
        read_response: Callable[[httpx.Response], Any],
        retry_timeout: float | None = None,
    ) -> Any:
        retry_timeout = self.retry_timeout if retry_timeout is None else retry_timeout
        may_have_acted, failing_since, attempt = False, None, 0
        while True:
            delay = min(5, 0.1 * 2 ** min(attempt, 6)) * random.uniform(0.5, 1)
            timeout = retry_timeout
            try:
                response = self._probe_plaintext(request) or self._http.send(request, stream=True)
                try:
                    self._has_responded = True
                    is_gone = request.method == "DELETE" and response.status_code == 404
                    if response.is_success or (is_gone and may_have_acted):
                        return read_response(response)
                    failure: Exception = self._parse_error(response)
                finally:
                    response.close()
                if response.status_code not in _RETRYABLE_STATUSES:
                    raise failure
                may_have_acted |= response.status_code != 429
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    delay += int(retry_after)
            except httpx.RequestError as error:
                cause = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    raise Unreachable(
                        f"Cannot verify the lab at {self.url} ({cause}). Ask for its tls/ca.crt, "
                        f"and run `argand login {self.url} --certificate ca.crt`."
                    ) from None
                failure = Unreachable(f"No complete response from the lab at {self.url}: {cause}")
                if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                    may_have_acted = True
                elif not self._has_responded:
                    timeout = min(retry_timeout, _FIRST_CONNECTION_TIMEOUT_SECONDS)
            failing_since = failing_since or time.monotonic()
            if time.monotonic() + delay - failing_since > timeout:
                raise failure
            if (attempt := attempt + 1) == 6:
                logger.warning("%s. Still trying.", str(failure).rstrip("."))
            time.sleep(delay)

    def _probe_plaintext(self, request: httpx.Request) -> httpx.Response | None:
        """Find out, without the token, whether a remote `http://` URL redirects to HTTPS.

        Return the probe's response if `request`, which has the token, must not be sent.
        """
        if self._needs_probe:
            probe = self._http.build_request("GET", "me/", extensions=request.extensions)
            del probe.headers["Authorization"]
            response = self._http.send(probe)
            if response.is_redirect or response.status_code in _RETRYABLE_STATUSES:
                return response
            self._needs_probe = False
        return None

    def _parse_json(self, response: httpx.Response) -> Any:
        try:
            return json.loads(response.read())
        except ValueError:
            raise self._build_unexpected_response_error(response) from None

    def _parse_error(self, response: httpx.Response) -> Exception:
        try:
            body = json.loads(response.read())
            errors = [
                FieldError(*(detail[key] for key in FieldError._fields))
                for detail in body["errors"]
            ]
            return Refused(body["message"], response.status_code, body["code"], errors)
        except ValueError, KeyError, TypeError:
            return self._build_unexpected_response_error(response)

    def _build_unexpected_response_error(self, response: httpx.Response) -> Unreachable:
        """Redirects are not followed: they lead to a URL that the user did not name."""
        https_url = self.url.replace("http://", "https://", 1)
        if https_url != self.url and response.headers.get("Location", "").startswith(https_url):
            return Unreachable(f"The lab at {self.url} accepts only HTTPS: use {https_url}.")
        status = f"{response.status_code} {response.reason_phrase}"
        if response.has_redirect_location:
            status += f", leading to {response.headers['Location']}"
        return Unreachable(f"The response from {self.url} is not a lab's: {status}")


def _drop_null_params(query: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (query or {}).items() if value is not None}
