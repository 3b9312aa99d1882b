import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.support.api import ApiUser
from tests.support.browser import log_in

TIMEOUT_MILLISECONDS = 40_000
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright's event loop runs, Django rejects queries."""
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
            )
        except Error as error:
            if "Executable doesn't exist" not in error.message:
                raise
            pytest.skip("There is no chromium on PATH, and `playwright install` has not been run.")
        expect.set_options(timeout=TIMEOUT_MILLISECONDS)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def storage_state(browser, lab):
    """The cookies of the lab's administrator."""
    with browser.new_context(base_url=lab.url) as context:
        page = context.new_page()
        page.goto("/")
        log_in(page, lab)
        return context.storage_state()


@pytest.fixture(scope="module")
def context(browser, lab, storage_state):
    with browser.new_context(base_url=lab.url, storage_state=storage_state) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield context


@pytest.fixture
def page(context):
    """A logged-in tab. Any console error, which a CSP violation also is, fails the test."""
    errors = []
    with context.new_page() as page:
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
    # htmx logs these two when a newer request replaces one that is in flight.
    abort_events = ("htmx:afterRequest", "htmx:sendAbort")
    assert [error for error in errors if not error.startswith(abort_events)] == []


@pytest.fixture
def web_client(db, client):
    """A logged-in Django test client. `.api` is an API client of the same user."""
    client.api = ApiUser("owner")
    client.force_login(client.api.user)
    return client
