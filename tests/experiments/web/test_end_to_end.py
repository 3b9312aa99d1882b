"""The main workflows, in a real browser against a running lab."""

import csv
import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import get_created_id

MARKUP = "<b>複素</b> <a href='/x'>&lt; %{y} $x$"
RING_SPEC = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}, "episodes": 50}
LONG_RUNNING_SPEC = RING_SPEC | {"trials": 100_000, "episodes": 5000, "reuse": False}


@pytest.fixture(scope="module")
def ring_id(lab):
    return lab.run_experiment(RING_SPEC | {"name": MARKUP, "trials": 6, "tags": ["workflows"]})[
        "id"
    ]


def get_traces(page, chart):
    """Return the values of each trace of `chart`, by name."""
    page.locator(f"#{chart} .main-svg").first.wait_for()
    return page.locator(f"#{chart}").evaluate(
        "chart => Object.fromEntries(chart.data.map(trace => [trace.name, trace.z ?? trace.y]))"
    )


def test_experiment_is_submitted_watched_extended_verified_and_downloaded(page, lab):
    page.goto("/experiments/new/")
    page.select_option("#environment", "name:ring-8")
    page.get_by_label("algorithm").select_option("complex_q")
    expect(page.get_by_label("grow_every")).to_have_count(0)
    page.get_by_label("alpha").fill("2")
    expect(page.locator("[id='agent.alpha-error']")).to_contain_text("≤ 1")
    for label, text in {"alpha": "0.3", "trials": "4", "episodes": "60", "name": MARKUP}.items():
        page.get_by_label(label, exact=True).fill(text)
    expect(page.locator("#curl")).to_contain_text("複素")
    expect(page.locator("[id='agent.alpha-error']")).to_be_hidden()
    command = page.locator("#curl").text_content()
    page.keyboard.press("Enter")
    pk = get_created_id(page, "experiments")

    expect(page.locator("h1")).to_have_text(f"{MARKUP} succeeded")
    expect(page.locator("#curve-note")).to_contain_text("Across 4 trials")
    expect(page.locator("#curve .legend")).to_contain_text("Random walk, 78")
    curve_traces = get_traces(page, "curve")
    assert curve_traces["Mean"] == lab.http.get(f"experiments/{pk}/curve/").json()["mean"]
    assert curve_traces["Optimum, 8"] == [8, 8]
    page.get_by_label("Single trials").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#curve .legend")).to_contain_text("Trial 1")
    assert page.url.endswith("?singles=1")

    environment = os.environ | {"ARGAND_TOKEN": lab.token, "no_proxy": "*"}
    curl_experiment = json.loads(subprocess.check_output(["sh", "-c", command], env=environment))
    experiment = lab.http.get(f"experiments/{pk}/").json()
    assert (curl_experiment["name"], curl_experiment["spec"]) == (MARKUP, experiment["spec"])

    page.locator("#extend").click()
    page.get_by_role("button", name="Add trials").click()
    expect(page.locator("#trials tr")).to_have_count(8)
    page.locator("#more").click()
    page.get_by_role("button", name="Verify").click()
    expect(page.locator("#state")).to_contain_text("matches bit for bit")
    page.locator("#download").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Episodes as CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 8 * 60


def test_polling_keeps_selection_and_focus_and_stops_when_finished(page, lab, ring_id):
    running_id = lab.submit_experiment(
        LONG_RUNNING_SPEC | {"name": "endless", "tags": ["workflows"]}
    )["id"]
    try:
        page.goto("/?tag=workflows")
        page.check(f"#select-{ring_id}")
        page.get_by_role("searchbox").fill("endless")
        page.wait_for_url("/?search=endless&tag=workflows")
        page.check(f"#select-{running_id}")
        initial_value = page.locator("progress").get_attribute("value")
        expect(page.locator("progress")).not_to_have_attribute("value", initial_value)
    finally:
        lab.http.post(f"experiments/{running_id}/cancel/")
    expect(page.locator("#rows .status")).to_have_text("cancelled")
    expect(page.locator("#poll[hx-get]")).to_have_count(0)
    expect(page.locator(f"#select-{running_id}")).to_be_checked()
    expect(page.locator(f"#select-{running_id}")).to_be_focused()

    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#conclusions")).to_contain_text("not like for like")
    expect(page.get_by_role("row", name="episodes 50 5000")).to_be_visible()
    expect(page.locator("#curve-note")).to_contain_text("Binned: each point averages up to 2")
    expect(page.locator("#curve .legendtext").first).to_have_text(f"#{ring_id} {MARKUP}")
    page.locator("#curve .nsewdrag").hover(position={"x": 3, "y": 100}, force=True)
    expect(page.locator("#curve .hoverlayer")).to_contain_text(MARKUP)
    expect(page.locator("#curve a")).to_have_count(0)
    page.go_back()
    expect(page.locator(f"#select-{running_id}")).not_to_be_checked()
    expect(page.locator("#selection-bar")).to_be_hidden()


def test_trial_order_is_in_the_url_and_deletion_is_confirmed(page, lab):
    pk = lab.run_experiment(RING_SPEC | {"trials": 6})["id"]
    trials = lab.http.get(f"experiments/{pk}/trials/?ordering=-final_steps").json()["results"]
    page.goto(f"/experiments/{pk}/")
    page.select_option("#trial-order", "worst")
    page.reload()
    expect(page.locator("#trials th")).to_have_text([str(trial["trial"]) for trial in trials])
    page.locator("#more").click()
    with page.expect_event("dialog"):
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Delete").click()
    assert lab.http.get(f"experiments/{pk}/").status_code == 200


def test_maze_is_drawn_by_mouse_and_keyboard_and_saved(page, lab):
    name = "drawn"
    page.goto("/environments/new/")
    page.set_input_files(
        "#file", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"S..\n..G"}
    )
    expect(page.get_by_role("gridcell")).to_have_count(6)
    expect(page.get_by_label("name", exact=True)).to_have_value("a")
    for columns in ("1", "4"):
        page.get_by_role("spinbutton", name="Columns").fill(columns)
    page.keyboard.press("Tab")
    for key in ("ArrowRight", "Space", "ArrowRight", "ArrowRight", "g"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Floor").click()
    page.get_by_label("Row 2, column 3").drag_to(page.get_by_label("Row 2, column 4"))
    expect(page.locator("#preview")).to_contain_text("The shortest path takes 5 steps")
    page.get_by_label("name", exact=True).fill(name)
    page.get_by_role("button", name="Save environment").click()
    # The preview has the same picture, so wait for the page of the saved environment first.
    page.wait_for_url(f"/environments/{name}/")
    expect(page.get_by_role("img", name="A maze of 2 rows and 4 columns")).to_be_visible()
    assert lab.http.get(f"environments/{name}/").json()["definition"]["layout"] == "S#.G\n...."


def test_study_is_previewed_run_ranked_and_rerun(page, lab, ring_id):
    page.goto(f"/studies/new/?like={ring_id}")
    page.get_by_role("button", name="Add a parameter").click()
    page.keyboard.type("agent.traces")
    page.fill("#values-2", "1, 2, 3")
    page.get_by_text("Named variants").click()
    page.fill("#variants", json.dumps({"<i>slow</i>": {"agent.alpha": 0.1}, "quick": {}}))
    expect(page.locator("#preview")).to_contain_text("6 experiments in 1 environment")
    page.get_by_role("button", name="Run study").click()
    pk = get_created_id(page, "studies")
    expect(page.locator("h1 .status")).to_have_text("succeeded")

    ranking_rows = lab.http.get(f"studies/{pk}/results/").json()["boards"][0]["rows"]
    expect(page.locator("#ranking td.name > a")).to_have_text([row["name"] for row in ranking_rows])
    page.get_by_label("Columns").select_option("variant")
    page.get_by_label("Rows").select_option("agent.traces")
    expect(page.locator("#heat .xtick")).to_have_text(["<i>slow</i>", "quick"])
    expect(page.locator("#effects")).to_contain_text("<i>slow</i>")
    cells = lab.http.get(f"studies/{pk}/heatmap/?x=variant&y=agent.traces").json()["mean"]
    page.wait_for_function("cells => `${heat.data[0].z}` === `${cells}`", arg=cells)
    page.get_by_role("button", name="Rerun the winner").click()
    expect(page.locator(".meta")).to_contain_text(f"the winner of study {pk}")


def test_every_variant_is_named_on_its_axis(page, lab):
    variants = {f"{seed} is a long variant": {"seed": seed} for seed in range(12)}
    study = {"base": RING_SPEC | {"trials": 1, "episodes": 2}, "variants": variants}
    page.goto(f"/studies/{lab.http.post('studies/', json=study).json()['id']}/")
    expect(page.locator("#effects .xtick text:visible")).to_have_count(12)


def test_chart_labels_do_not_overlap_on_a_phone(page, lab, ring_id):
    grid = {"agent.phase_degrees": [15, 30], "agent.temperature": [10, 20]}
    study = {"base": RING_SPEC | {"trials": 1, "episodes": 2}, "grid": grid}
    study_url = f"/studies/{lab.http.post('studies/', json=study).json()['id']}/"
    page.set_viewport_size({"width": 360, "height": 700})
    for url, selector in (
        (study_url, "#effects :is(.xtitle, .x2title)"),
        (f"/experiments/{ring_id}/", "#curve :is(.modebar, .legend)"),
    ):
        page.goto(url)
        expect(page.locator(selector)).to_have_count(2)
        boxes = [element.bounding_box() for element in page.locator(selector).all()]
        upper, lower = sorted(boxes, key=lambda box: box["y"])
        assert upper["y"] + upper["height"] <= lower["y"], selector


def open_replay(page, lab, algorithm, environment, **overrides):
    spec = {"environment": {"name": environment}, "agent": {"algorithm": algorithm}}
    pk = lab.run_experiment(spec | {"trials": 1, "episodes": 30, "max_steps": 400} | overrides)[
        "id"
    ]
    page.goto(f"/experiments/{pk}/replay/")
    expect(page.locator("#outcome")).to_contain_text("matches the stored steps")
    expect(page.locator("#counter")).to_contain_text("Step 0 of")
    return lab.http.get(f"experiments/{pk}/trials/0/episodes/29/replay/").json()["replay"]


def test_hierarchy_is_replayed_by_keyboard(page, lab):
    agent = {"algorithm": "hierarchical_complex_q", "subgoals": [[10], [6]]}
    replay = open_replay(page, lab, "", "ring-8", agent=agent)
    steps, cells = replay["trajectory"], lab.http.get("environments/ring-8/").json()["picture"]
    hand_over_time = 1 + next(time for time, step in enumerate(steps) if step["hand_over"])

    page.keyboard.press("]")
    expect(page.locator("#counter")).to_contain_text(f"Step {hand_over_time} of {len(steps)}")
    step = steps[hand_over_time]
    action_name = replay["actions"][step["action"]]
    expect(page.locator("#step-description")).to_contain_text(
        f"Subagent 2 sees 10 and chooses {action_name}"
    )
    expect(page.locator("#observation-key")).to_have_text(
        "Observation 10 means a wall to the right (2) and to the left (8)."
    )
    cell = cells["cells"][step["state"]]
    expected_transform = f"translate({cell['column'] + 0.5}px, {cell['row'] + 0.5}px)"
    assert page.locator(".agent").evaluate("agent => agent.style.transform") == expected_transform
    # The chosen value is drawn last, with the imaginary axis upwards.
    tip = page.locator("#plane .tip circle").last
    point = complex(float(tip.get_attribute("cx")), -float(tip.get_attribute("cy")))
    q = complex(*step["q"][step["action"]])
    assert point / abs(point) == pytest.approx(q / abs(q))
    page.wait_for_url(re.compile(f"step={hand_over_time}$"))

    page.keyboard.press("ArrowLeft")
    expect(page.locator("#step-description")).to_contain_text(
        "That meets its subgoal, 10, and it hands over"
    )
    page.select_option("#speed", "50")
    page.get_by_role("button", name="Step back").click()
    page.keyboard.press("Space")
    expect(page.locator("#step-description")).to_contain_text(f"after {len(steps)} steps")
    expect(page.locator("#play")).to_have_text("Play")


@pytest.mark.parametrize(
    ("algorithm", "environment", "columns"),
    [
        ("episode_profit_sharing", "aliased-chain", ["Action", "Probability"]),
        ("q_learning", "cheese", ["Action", "Q", "Probability"]),
        ("complex_q", "tiger", ["Action", "Q", "Fit", "Probability"]),
    ],
)
def test_every_kind_of_learner_and_environment_is_replayed(
    page, lab, algorithm, environment, columns
):
    replay = open_replay(page, lab, algorithm, environment)
    expect(page.locator("#choices thead th")).to_have_text(columns)
    page.keyboard.press("End")
    last = replay["trajectory"][-1]
    percent_text = page.locator("#choices [aria-current=true] .share").text_content().strip("<>%")
    assert int(percent_text) == pytest.approx(100 * last["probabilities"][last["action"]], abs=1)
    expect(page.locator("#environment-view svg")).to_be_visible()


def test_token_is_issued_used_and_revoked(page, lab):
    page.goto("/tokens/")
    page.get_by_label("Name", exact=True).fill("dashboard")
    page.get_by_label("Read-only").check()
    page.get_by_role("button", name="Issue token").click()
    token = page.locator("#issued").text_content().rpartition("=")[2]
    headers = {"Authorization": f"Bearer {token}"}
    assert lab.http.get("me/", headers=headers).json()["token"]["read_only"]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Revoke dashboard").click()
    expect(page.locator("main")).to_contain_text("no longer works")
    assert lab.http.get("me/", headers=headers).status_code == 401


def test_dark_pages_fit_phone_viewport_without_cross_origin_requests(page, lab, ring_id):
    page.set_viewport_size({"width": 360, "height": 700})
    tiger = {"environment": {"name": "tiger"}, "max_steps": 5, "trials": 2, "name": "W" * 200}
    long_name_id = lab.run_experiment(RING_SPEC | tiger)["id"]
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto("/workers/")
    page.get_by_role("button", name="Switch between light and dark").click()
    for url in (
        "/",
        "/environments/ring-8/",
        f"/experiments/{ring_id}/replay/",
        f"/experiments/new/?like={long_name_id}",
        f"/experiments/{long_name_id}/",
    ):
        page.goto(url)
        expect(page.locator("[data-message], #stage .empty")).to_have_count(0)
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, url
    expect(page.locator("#curve .legend")).to_contain_text("Fully observed optimum, 45.2")
    page.goto("/")
    row = page.get_by_role("row").filter(has=page.locator(f"#select-{long_name_id}"))
    expect(row.locator(".numeric:visible")).to_contain_text("discounted return")
    page.goto("/api/v1/docs/")
    expect(page.get_by_text("Submit an experiment").first).to_be_attached()
    assert [url for url in requested_urls if not url.startswith((lab.url, "data:"))] == []
    page.context.clear_cookies(name="theme")
