"""Steps that several browser tests share."""

import re

from playwright.sync_api import expect


def log_in(page, lab):
    """Log in as the administrator, on the login page that `page` shows."""
    page.get_by_label("User name").fill("admin")
    page.get_by_label("Password").fill((lab.home / "admin-password").read_text().strip())
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Main")).to_be_visible()


def get_created_id(page, collection):
    """Wait for the page of an experiment or a study, and return its id."""
    page.wait_for_url(re.compile(rf"/{collection}/\d+/$"))
    return int(page.url.split("/")[-2])
