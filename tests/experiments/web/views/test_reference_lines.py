from playwright.sync_api import expect

from agents.environments.gym import from_gymnasium

RANDOM_SPEC = {"agent": {"algorithm": "random"}, "trials": 5, "episodes": 50}


def test_reference_lines_follow_max_steps_and_primary_metric(page, lab):
    maze = lab.run_experiment(
        RANDOM_SPEC | {"environment": {"name": "aliased-25"}, "max_steps": 300}
    )
    page.goto(f"/experiments/{maze['id']}/")
    expect(page.locator("#curve .legend")).to_contain_text("Random walk, 282")
    expect(page.locator("#curve .legend")).to_contain_text("Optimum, 25")

    tiger = lab.run_experiment(RANDOM_SPEC | {"environment": {"name": "tiger"}})
    page.goto(f"/experiments/{tiger['id']}/")
    expect(page.locator("#curve .legend")).to_contain_text("Random walk, −607")
    expect(page.locator("#curve .legend")).to_contain_text("Fully observed optimum, 200")
    page.goto("/environments/tiger/")
    expect(page.locator(".tiles")).to_contain_text("Judged byDiscounted return")


def test_distant_random_walk_does_not_flatten_the_curve(page, lab):
    cliff = from_gymnasium("CliffWalking-v1").definition()
    experiment = lab.run_experiment(
        RANDOM_SPEC | {"environment": cliff, "agent": {"algorithm": "q_learning"}}
    )
    page.goto(f"/experiments/{experiment['id']}/")
    expect(page.locator("#curve .legend")).to_contain_text("Random walk, −65,349")
    assert page.evaluate("document.getElementById('curve').layout.yaxis.range[0]") > -10_000
