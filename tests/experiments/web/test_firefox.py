"""The main workflows in Firefox. Playwright needs BiDi commands that Firefox ESR lacks."""

import re
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import JavascriptException
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.support.api import TINY_SPEC

TIMEOUT_SECONDS = 40


class Tab:
    """A Firefox tab whose methods take CSS selectors and wait for their elements."""

    def __init__(self, driver, lab):
        self.driver, self.lab = driver, lab

    def open_path(self, path):
        self.driver.get(self.lab.url + path)

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def type_text(self, field_id, text):
        self.find_element(f"[id='{field_id}']").send_keys(text)

    def click_element(self, selector):
        self.find_element(selector).click()

    def select_option(self, field_id, value):
        Select(self.find_element(f"[id='{field_id}']")).select_by_value(value)
        self.find_element(f"[id='{field_id}'] [value='{value}'][selected]")

    def wait_for_text(self, selector, expected):
        """Wait until the value or text of the element at `selector` contains `expected`."""
        script = "const e = document.querySelector(arguments[0]); return e.value ?? e.textContent"
        wait = WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.05, [JavascriptException])
        wait.until(
            # A script that a navigation interrupts returns None.
            lambda driver: expected in (driver.execute_script(script, selector) or ""),
            f"{selector} does not contain {expected!r}",
        )

    def get_resource(self):
        """Return the API's response for the page that is open."""
        return self.lab.http.get(re.sub(r"^.*?//[^/]+/|\?.*", "", self.driver.current_url)).json()

    def log_in(self):
        password = (self.lab.home / "admin-password").read_text().strip()
        self.type_text("id_username", "admin")
        self.type_text("id_password", password + Keys.ENTER)
        self.find_element("nav")


@pytest.fixture(scope="module")
def tab(lab):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    geckodriver = shutil.which("geckodriver")
    if not (firefox and geckodriver):
        pytest.skip("Firefox and geckodriver must be on PATH.")
    options = webdriver.FirefoxOptions()
    options.binary_location = firefox
    options.add_argument("-headless")
    # With both paths given, Selenium downloads nothing.
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        driver.implicitly_wait(TIMEOUT_SECONDS)
        tab = Tab(driver, lab)
        tab.open_path("/")
        tab.log_in()
        yield tab


def test_experiment_is_typed_restored_run_and_replayed(tab):
    tab.open_path("/experiments/new/")
    tab.select_option("environment", "name:ring-8")
    for field_id, text in {"agent.traces": "2", "trials": "3", "episodes": "30"}.items():
        tab.type_text(field_id, text)
    for algorithm in ("q_learning", "complex_q"):
        tab.select_option("agent.algorithm", algorithm)
    tab.driver.refresh()
    tab.wait_for_text("#curl", '"traces": 2')
    tab.open_path("/workers/")
    tab.driver.back()
    tab.wait_for_text("#curl", '"traces": 2')
    tab.click_element("#form .primary")

    tab.wait_for_text("h1", "succeeded")
    spec = tab.get_resource()["spec"]
    agent = {"algorithm": "complex_q", "traces": 2}
    assert (
        spec
        == tab.lab.submit_experiment(TINY_SPEC | {"agent": agent, "trials": 3, "episodes": 30})[
            "spec"
        ]
    )
    tab.wait_for_text("#curve .legend", "Optimum, 8")
    tab.click_element("#replay")
    tab.wait_for_text("#counter", "Step 0 of")
    tab.click_element("#forward")
    tab.driver.switch_to.active_element.send_keys(Keys.SPACE)
    tab.wait_for_text("#counter", "Step 3 of")


def test_maze_is_uploaded_painted_and_saved(tab, tmp_path):
    (tmp_path / "firefox maze.txt").write_text("S..\n..G")
    tab.open_path("/environments/new/")
    tab.type_text("environment.slip", "0.1")
    tab.type_text("file", str(tmp_path / "firefox maze.txt"))
    tab.wait_for_text("[id='environment.layout']", "S..\n..G")
    tab.find_element("[data-size=rows]").send_keys(Keys.ENTER)
    tab.click_element("[data-row='0'][data-column='2']")
    tab.click_element("#form .primary")
    tab.wait_for_text("h1", "firefox-maze")
    definition = tab.get_resource()["definition"]
    assert (definition["layout"], definition["slip"]) == ("S.#\n..G", 0.1)


def test_study_is_run_charted_and_rerun(tab):
    tab.open_path(f"/studies/new/?like={tab.lab.submit_experiment(TINY_SPEC)['id']}")
    tab.type_text("path-0", "agent.alpha")
    tab.type_text("values-0", "0.1, 0.2")
    tab.wait_for_text("#preview", "2 experiments")
    tab.click_element("#form .primary")
    tab.wait_for_text("h1", "succeeded")
    tab.wait_for_text("#effects", "alpha")
    tab.click_element("#do-rerun")
    tab.wait_for_text(".meta", "the winner of study")


def test_notes_survive_an_expired_session_and_a_conflict(tab):
    path = f"experiments/{tab.lab.run_experiment(TINY_SPEC)['id']}/"
    tab.open_path(f"/{path}")
    tab.click_element("#metadata summary")
    tab.type_text("notes", "a long thought")
    tab.lab.http.patch(path, json={"tags": ["newer"]})
    tab.driver.delete_cookie("sessionid")
    tab.click_element("#metadata .primary")
    tab.wait_for_text("#request-error", "Your session has ended")
    tab.driver.refresh()
    tab.log_in()
    tab.wait_for_text("#metadata", "What you had typed is restored")
    tab.click_element("#metadata .primary")
    tab.wait_for_text("#metadata", "Nothing was saved")
    tab.click_element("#metadata .primary")
    tab.wait_for_text("#metadata .prose", "a long thought")
    assert tab.get_resource()["tags"] == ["newer"]
