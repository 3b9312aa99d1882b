"""Every learner that an experiment can name."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

from agents.errors import FieldError, SpecError
from agents.learners.base import AgentParameters, Learner
from agents.learners.builtin.complex_q import ComplexQ
from agents.learners.builtin.hierarchical_complex_q import HierarchicalComplexQ
from agents.learners.builtin.hq_learning import HQLearning
from agents.learners.builtin.profit_sharing import EpisodeProfitSharing, ProfitSharing
from agents.learners.builtin.q_learning import QLearning
from agents.learners.builtin.random_walk import RandomWalk
from agents.learners.builtin.sarsa_lambda import SarsaLambda
from agents.learners.builtin.subgoal_discovery import SubgoalDiscovery
from agents.learners.plugins import discovery, probe, sources
from agents.validation import build_unknown_choice_error, parse_model

BUILTIN_LEARNERS: tuple[type[Learner], ...] = (
    ComplexQ,
    HierarchicalComplexQ,
    EpisodeProfitSharing,
    ProfitSharing,
    RandomWalk,
    QLearning,
    SarsaLambda,
    HQLearning,
    SubgoalDiscovery,
)

# Increment it when a change to the trial loop, the random streams or a helper that plug-ins may
# call alters results.
ENGINE_REVISION = 1


class PluginError(SpecError):
    """A spec cannot run because a plug-in raised an exception other than SpecError."""


@dataclass(frozen=True)
class Algorithm:
    learner: type[Learner]
    source: str  # The distribution that holds it, and its version.
    learner_revision: str
    # A plug-in's source as this process loaded it, by module name.
    module_texts: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    evaluation_error: str | None = None  # Why a plug-in cannot be evaluated greedily.

    @property
    def parameters(self) -> type[AgentParameters]:
        return self.learner.Parameters

    @property
    def name(self) -> str:
        return self.parameters.model_fields["algorithm"].default

    @property
    def description(self) -> str:
        return " ".join(inspect.cleandoc(self.learner.__doc__ or "").split("\n\n")[0].split())

    @property
    def revision(self) -> str:
        """Trials of equal specs and revisions are equal, bit for bit."""
        return f"{ENGINE_REVISION}.{self.learner_revision}"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.learner.columns

    @property
    def is_plugin(self) -> bool:
        return self.learner not in BUILTIN_LEARNERS

    def check_source_unchanged(self) -> None:
        """Raise SpecError if the plug-in's files differ from the code that this process runs."""
        if module := sources.find_changed_module(self.module_texts):
            message = (
                f"the module {module} of {self.source} changed after the lab loaded revision "
                f"{self.revision}; restart the web server and the workers to run the new code"
            )
            raise SpecError(FieldError("agent.algorithm", message, self.name))

    def format_error(self, error: BaseException) -> str:
        return discovery.format_error(error, [self.learner.__module__.partition(".")[0]])

    @contextmanager
    def wrap_plugin_errors(self) -> Iterator[None]:
        """Convert a plug-in's exception to PluginError, so that it rejects only this spec."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, SpecError) or not self.is_plugin:
                raise
            message = f"the plug-in of {self.source} failed: {self.format_error(error)}"
            raise PluginError(FieldError("algorithm", message, self.name)) from error


@cache
def _load_registry() -> tuple[dict[str, Algorithm], tuple[discovery.BrokenPlugin, ...]]:
    source = f"argand-lab {version('argand-lab')}"
    algorithms = [Algorithm(learner, source, learner.revision) for learner in BUILTIN_LEARNERS]
    names = [algorithm.name for algorithm in algorithms]
    plugins = list(discovery.discover_plugins(names, probe.get_import_timeout()))
    algorithms += [
        Algorithm(*plugin) for plugin in plugins if isinstance(plugin, discovery.LoadedPlugin)
    ]
    broken = tuple(plugin for plugin in plugins if isinstance(plugin, discovery.BrokenPlugin))
    return {algorithm.name: algorithm for algorithm in algorithms}, broken


def get_algorithms() -> Mapping[str, Algorithm]:
    """Return the built-in learners and then the plug-ins, as loaded at the first call."""
    return _load_registry()[0]


def get_broken_plugins() -> tuple[discovery.BrokenPlugin, ...]:
    return _load_registry()[1]


def parse_agent(data: Any) -> AgentParameters:
    """Validate the `agent` of a spec, or raise SpecError with fields relative to it."""
    names = list(get_algorithms())
    if not isinstance(data, dict):
        raise SpecError(FieldError("", "should be an object", data, '{"algorithm": …}'))
    if data.get("algorithm") is None:
        raise SpecError(FieldError("algorithm", "is required", None, ", ".join(names)))
    if data["algorithm"] not in names:
        for broken in get_broken_plugins():
            if broken.name == data["algorithm"]:
                raise SpecError(FieldError("algorithm", str(broken), broken.name, ", ".join(names)))
        raise SpecError(
            build_unknown_choice_error("algorithm", data["algorithm"], names, "algorithm")
        )
    algorithm = get_algorithms()[data["algorithm"]]
    with algorithm.wrap_plugin_errors():
        return parse_model(algorithm.parameters, data)
