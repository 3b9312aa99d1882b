"""What was typed survives navigation, failures and conflicts, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.api import TINY_SPEC
from tests.support.browser import get_created_id, log_in


def get_field(page, name):
    return page.locator(f"[id='{name}']")


def choose_learner(page, algorithm):
    """Select `algorithm`, and wait until its fields have replaced the previous ones."""
    selector = get_field(page, "agent.algorithm")
    selector.select_option(algorithm)
    expect(selector.locator("option[selected]")).to_have_text(algorithm)


def upload_maze(page, layout):
    page.set_input_files("#file", {"name": "a.txt", "mimeType": "text/plain", "buffer": layout})


def open_notes(page, experiment_id):
    page.goto(f"/experiments/{experiment_id}/")
    page.get_by_text("Edit the name, tags and notes").click()


def click_save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def test_values_survive_other_learners_reload_back_and_the_study_form(page, lab):
    typed = {"agent.traces": "2", "agent.alpha": "0.1", "trials": "2", "episodes": "3"}

    def expect_typed_values():
        expect(get_field(page, "agent.algorithm")).to_have_value("complex_q")
        expect(page.locator("#environment")).to_have_value("name:tiger")
        for name, text in typed.items():
            expect(get_field(page, name)).to_have_value(text)

    page.goto("/experiments/new/")
    page.select_option("#environment", "name:tiger")
    expect(get_field(page, "agent.gamma")).to_have_attribute("placeholder", "automatic: 0.95")
    for name, text in typed.items():
        get_field(page, name).fill(text)
    for algorithm in ("q_learning", "random", "complex_q"):
        choose_learner(page, algorithm)
    expect_typed_values()
    page.reload()
    expect_typed_values()
    page.get_by_role("link", name="Vary parameters in a study").click()
    expect(page.locator("h1")).to_have_text("New study")
    expect_typed_values()
    page.evaluate("history.back()")
    expect(page.locator("h1")).to_have_text("New experiment")
    expect_typed_values()

    page.get_by_role("button", name="Run experiment").click()
    spec = lab.http.get(f"experiments/{get_created_id(page, 'experiments')}/").json()["spec"]
    agent = {"algorithm": "complex_q", "traces": 2, "alpha": 0.1}
    body = {"environment": {"name": "tiger"}, "agent": agent, "trials": 2, "episodes": 3}
    assert spec == lab.submit_experiment(body)["spec"]
    page.goto("/experiments/new/")
    expect(page.locator("#trials")).to_have_value("")


def test_text_typed_while_the_learner_loads_is_kept(page):
    page.goto("/experiments/new/")
    page.evaluate(
        """() => {
          const selector = document.getElementById("agent.algorithm");
          selector.value = "q_learning";
          selector.dispatchEvent(new Event("change"));
          document.getElementById("agent.alpha").value = "0.7";
        }"""
    )
    expect(get_field(page, "agent.traces")).to_have_count(0)
    expect(get_field(page, "agent.alpha")).to_have_value("0.7")


def test_study_rows_survive_reload_and_mark_the_field_that_they_override(page):
    page.goto("/studies/new/")
    page.get_by_role("button", name="Add a parameter").click()
    page.fill("#path-2", "agent.alpha")
    page.fill("#values-2", "0.1, 0.2")
    page.reload()
    expect(page.locator("#values-2")).to_have_value("0.1, 0.2")
    expect(page.locator(".overridden > label")).to_have_text(["alpha"])
    page.get_by_role("button", name="Discard").click()
    expect(page.locator("#values-2")).to_have_count(0)


def test_editor_saves_only_on_request_and_never_after_a_rejected_upload(page, lab):
    name = "uploaded"
    page.goto("/environments/new/")
    page.fill("#name", name)
    get_field(page, "environment.slip").fill("0.1")
    page.get_by_role("spinbutton", name="Rows").press("Enter")
    upload_maze(page, b"S#G")
    expect(page.locator("#file-error")).to_contain_text("unreachable")
    page.get_by_role("button", name="Save environment").click()
    expect(page.locator("#preview")).to_contain_text("Nothing was saved")
    expect(page.locator("#file-error")).to_be_in_viewport()
    assert lab.http.get(f"environments/{name}/").status_code == 404

    upload_maze(page, b"S.G")
    expect(page.get_by_role("gridcell")).to_have_count(3)
    page.get_by_role("button", name="Save environment").dblclick()
    expect(page.locator("h1")).to_have_text(name)
    definition = lab.http.get(f"environments/{name}/").json()["definition"]
    assert (definition["layout"], definition["slip"]) == ("S.G", 0.1)


def test_stale_notes_conflict_and_errors_are_in_view(page, lab):
    pk = lab.submit_experiment(TINY_SPEC)["id"]
    page.set_viewport_size({"width": 360, "height": 640})
    open_notes(page, pk)
    lab.http.patch(f"experiments/{pk}/", json={"notes": "from another tab"})
    page.fill("#tags", "x" * 101)
    click_save(page)
    expect(page.locator("#tags-error")).to_contain_text("tags, item 1:")
    expect(page.locator("#tags-error")).to_be_in_viewport()
    expect(page.locator("#tags")).to_be_focused()

    page.fill("#tags", "typed")
    click_save(page)
    expect(page.get_by_text("Nothing was saved")).to_be_in_viewport()
    assert lab.http.get(f"experiments/{pk}/").json()["tags"] == []
    click_save(page)
    expect(page.locator(".meta .tag")).to_have_text("typed")
    assert lab.http.get(f"experiments/{pk}/").json()["notes"] == "from another tab"
    expect(page.locator("#tags")).to_be_hidden()


@pytest.mark.parametrize("recovery", ["another tab", "reload"])
def test_notes_survive_an_expired_session(context, lab, recovery):
    pk = lab.submit_experiment(TINY_SPEC)["id"]
    with context.new_page() as page:  # The `page` fixture would fail on the logged 401.
        open_notes(page, pk)
        page.fill("#notes", "a long thought")
        context.clear_cookies(name="sessionid")
        click_save(page)
        expect(page.get_by_text("Your session has ended")).to_be_in_viewport()
        if recovery == "reload":
            page.reload()
            log_in(page, lab)
            expect(page.get_by_text("What you had typed is restored")).to_be_visible()
        else:
            with context.new_page() as other_tab:
                other_tab.goto("/login/")
                log_in(other_tab, lab)
        click_save(page)
        expect(page.locator("#metadata .prose")).to_have_text("a long thought")


def test_draft_survives_a_failed_restore(page):
    page.goto("/experiments/new/")
    page.fill("#name", "typed before the outage")
    page.add_init_script(
        """const realFetch = window.fetch;
        window.fetch = () => { window.fetch = realFetch; return Promise.reject(); };"""
    )
    page.reload()
    expect(page.get_by_text("could not be restored")).to_be_in_viewport()
    expect(page.locator("form[data-draft]")).to_have_attribute("inert", "")
    expect(page.locator("#request-error")).not_to_contain_text("send it again")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#name")).to_have_value("typed before the outage")
    expect(page.locator("#request-error")).to_be_hidden()


def test_double_click_and_reload_repeat_nothing(page, lab):
    pk = lab.run_experiment(TINY_SPEC)["id"]
    page.goto(f"/experiments/{pk}/")
    page.locator("#extend").click()
    page.get_by_label("Trials to add").fill("2")
    page.get_by_role("button", name="Add trials").dblclick()
    expect(page.locator("#trials tr")).to_have_count(TINY_SPEC["trials"] + 2)
    assert lab.http.get(f"experiments/{pk}/").json()["spec"]["trials"] == TINY_SPEC["trials"] + 2

    page.goto("/tokens/")
    page.fill("#name", f"token {pk}")
    page.get_by_role("button", name="Issue token").dblclick()
    expect(page.locator("#issued")).to_contain_text(re.compile(r"ARGAND_TOKEN=\w+"))
    page.reload()
    expect(page.get_by_role("cell", name=f"token {pk}", exact=True)).to_have_count(1)
