import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import argand
import numpy as np
import pytest
from argand.reports.markup import escape_unprintable
from argand.runs import format_selection
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from tests.client.support import LONG_RUNNING_SPEC, SPEC, SPECIAL_CHARACTERS


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def special_experiment(connection):
    return connection.submit(
        SPEC,
        {"name": SPECIAL_CHARACTERS, "notes": SPECIAL_CHARACTERS, "tags": [SPECIAL_CHARACTERS]},
    ).wait()


def test_frames_agree_with_each_other_and_the_summary(pair):
    experiment = pair[0]
    steps = experiment.episodes().pivot(index="trial", columns="episode", values="steps")
    curve = experiment.curve(quantiles=[0.25], singles=[3])
    assert steps.shape == (8, 60)
    assert (curve.attrs["metric"], curve.attrs["trials"]) == ("steps", 8)
    assert np.allclose(curve["mean"], steps.mean())
    assert np.allclose(curve["q0.25"], steps.quantile(0.25))
    assert np.allclose(curve["trial_3"], steps.loc[3])
    assert np.allclose(experiment.trials()["final_steps"], steps.iloc[:, -6:].mean(axis=1))
    subset = experiment.episodes(np.array([1, 2, 5]), "58-", columns=["trial", "steps"])
    assert subset["steps"].tolist() == steps.loc[[1, 2, 5], 58:].stack().tolist()
    assert len(experiment.replay(2, 59)["trajectory"]) == steps.loc[2, 59]


def test_selection_is_formatted_as_ranges():
    assert format_selection([7, *range(5), 8, 20]) == "0-4,7-8,20-20"


def test_study_frames_ranking_and_rerun(connection):
    study = connection.submit(SPEC, {"name": "rates", "grid.agent.alpha": [0.05, 0.5]})
    assert argand.wait(study) == [study]
    frame = study.experiments().frame()
    assert frame["agent.alpha"].tolist() == [0.05, 0.5]
    assert study.ranking()["experiment"][0] == frame["summary.final_steps.mean"].idxmin()
    assert study.trials().groupby("agent.alpha").size().tolist() == [8, 8]
    assert len(study.experiments(agent__alpha__in=[0.5, 0.7])) == 1
    assert "alpha=0.05" in Page(study._repr_html_()).text
    study.experiments()[1].relabel(name="brisk")
    assert "| alpha=0.05 | brisk |" in argand.compare(study).to_markdown()
    assert study.rerun().wait().data["rerun_of"] == study.id
    assert connection.studies("rates", limit=1)[0].spec


def test_study_over_several_environments_is_ranked_across_them(connection):
    environments = [{"name": "ring-8"}, {"name": "ring-8", "slip": 0.1}, {"name": "load-unload"}]
    grid = {"agent.alpha": [0.05, 0.5], "environment": environments}
    base = {key: value for key, value in SPEC.items() if key != "environment"}
    markdown = connection.submit({"base": base, "grid": grid}).wait().to_markdown()
    assert re.findall(r"### (final.*),", markdown) == [
        "final_steps on 2 environments",
        "final_discounted_return on load-unload",
    ]
    assert "| 1 | alpha=0.05 |" in markdown


def test_listed_experiment_fetches_complete_spec(connection):
    maze = {"environment": {"kind": "maze", "layout": "S..G"}, "name": "listed corridor"}
    submitted = connection.submit(SPEC | maze)
    assert connection.search("listed corridor")[0].spec == submitted.data["spec"]


def test_no_filter_is_dropped_or_split(connection):
    agent = {"agent.algorithm": "hierarchical_complex_q", "grid.agent.grow_every": [None, 20, 30]}
    study = connection.submit(SPEC, agent)
    fixed, growing, _ = (match.id for match in study.experiments())
    assert [match.id for match in study.experiments(agent__grow_every=None)] == [fixed]
    either = study.experiments(agent__grow_every__in=[None, 20])
    assert [match.id for match in either] == [fixed, growing]
    with pytest.raises(argand.InputError, match="no value"):
        connection.search(id__in=[])
    with pytest.raises(argand.InputError, match="commas"):
        connection.search(tag__in=["a, b"])


def test_experiment_of_another_lab_is_rejected(pair, proxy, lab):
    foreign_experiment = argand.Client(proxy.url, lab.token).experiment(pair[1].id)
    for combine in (argand.compare, argand.plot):
        with pytest.raises(argand.InputError, match=f"is in the lab at {proxy.url}"):
            combine(pair[0], foreign_experiment)
    assert argand.wait(pair[0], foreign_experiment) == [pair[0], foreign_experiment]


def test_comparison_frames_and_markup(pair):
    comparison = argand.compare(pair)
    means = [experiment.summary["final_steps"]["mean"] for experiment in pair]
    assert comparison.frame()["mean"].tolist() == pytest.approx(means)
    assert comparison.frame()["agent.alpha"].tolist() == [0.5, 0.05]
    assert comparison.pairs()["difference"][0] == pytest.approx(means[0] - means[1])
    assert rf"bold & 8 & {means[0]:.4g} &" in comparison.to_latex()
    assert f"| cautious | 8 | {means[1]:.4g} |" in comparison.to_markdown()


def test_experiment_without_trials_supports_reports_and_wait(connection, pair):
    experiment = connection.submit(LONG_RUNNING_SPEC)
    with pytest.raises(argand.WaitTimeout):
        experiment.wait(timeout=0)
    with pytest.raises(argand.Unsuccessful, match="was cancelled with 0 of 5,000 trials"):
        experiment.cancel().wait()
    other = connection.submit(SPEC, {"reuse": False})
    with pytest.raises(argand.Unsuccessful):
        argand.wait(experiment, other)
    assert other.status == "succeeded"
    assert experiment.curve().empty
    assert "cancelled" in experiment._repr_html_()
    assert "cannot be compared yet" in argand.compare(experiment, pair[0])._repr_html_()
    assert experiment.plot(statistic="median")._repr_png_().startswith(b"\x89PNG")


def test_user_text_is_escaped_in_html_markdown_and_latex(connection, special_experiment, pair):
    comparison = argand.compare(special_experiment, pair[0])
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    structure = {"div", "table", "thead", "tbody", "tr", "th", "td", "p", "span", "h3", "h4"}
    for reportable in (special_experiment, comparison, connection.experiments(special_experiment)):
        for page in (
            Page(reportable._repr_html_()),
            Page(markdown.render(reportable.to_markdown())),
        ):
            assert escape_unprintable(SPECIAL_CHARACTERS) in page.text
            assert page.tags <= structure
    assert (
        r"\_{[}red{]}\$x\textasciicircum{}\$ \textless{}script\textgreater{}\&\textbar{}"
        r"\textbackslash{}input\{a\}\%\textbackslash{}x1b{[}2J & 8 &"
    ) in comparison.to_latex()


def test_plot_draws_curves_with_literal_labels(special_experiment, pair):
    figure = argand.plot(special_experiment, pair[1], title="$\\frac$", smooth=5)
    (axes,) = figure.axes
    assert np.allclose(axes.lines[1].get_ydata(), pair[1].curve(smooth=5)["mean"])
    assert (axes.get_yscale(), axes.lines[2].get_ydata()[0]) == ("log", 8)
    assert "smoothed over 5" in axes.get_xlabel()
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == [escape_unprintable(SPECIAL_CHARACTERS), "cautious", "shortest path (8)"]
    figure.savefig("figure.pdf")  # As mathematics, the name and the title would both raise.
    assert re.search(rb"/CIDFontType2", Path("figure.pdf").read_bytes())


@pytest.mark.parametrize("size", [None, (3.3, 3)])
def test_legend_fits_within_figure(pair, size):
    labels = ["W" * 70, "a growing hierarchy, with the subgoals that its scout has found"]
    figure = argand.plot(pair, labels=labels, size=size)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.x1
    assert legend.get_texts()[0].get_text().replace("\n", "") == labels[0]


def test_duplicate_names_are_distinguished_on_given_axes(connection):
    experiments = [connection.submit(SPEC, {"agent.alpha": alpha}).wait() for alpha in (0.05, 0.5)]
    axes = Figure().add_subplot()
    argand.plot(experiments, ax=axes, metric="return")
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["complex_q, alpha=0.05", "complex_q, alpha=0.5"]
    assert axes.get_yscale() == "linear"


def test_help_imports_no_heavy_library():
    heavy = {"httpx", "pandas", "matplotlib", "pyarrow", "numpy", "ruamel.yaml", "rich.console"}
    script = (
        "import atexit, sys, argand.cli;"
        f"atexit.register(lambda: print(sys.modules.keys() & {heavy})); argand.cli.main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert output.startswith("Usage: argand")
    assert output.endswith("set()\n")


def test_get_keeps_query_string(connection, pair):
    assert len(connection.get("experiments/?limit=1")["results"]) == 1
    assert len(connection.get("experiments/?limit=1", limit=2)["results"]) == 2


def test_verify_polls_its_own_job(connection, pair, monkeypatch):
    send = connection.transport.send_json

    def send_before_another_request(method, path, body):
        job = send(method, path, body)
        send(method, path, {"sample": 5})
        return job | {"status": "running"}  # As in a 202 response, which makes the client poll.

    monkeypatch.setattr(connection.transport, "send_json", send_before_another_request)
    assert len(pair[0].verify(2).trials) == 2
