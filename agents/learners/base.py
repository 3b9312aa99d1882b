"""The learner interface: a parameter model, tables, and a few small methods."""

from dataclasses import dataclass
from math import prod
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import Field

from agents.environments.limits import MAX_REWARD
from agents.environments.model import Flags, Floats
from agents.errors import FieldError, SpecError
from agents.learners.randomness import RandomStream
from agents.validation import Strict

MAX_TABLE_BYTES = 128 * 2**20  # For all the tables of one trial.
MAX_REWARD_SCALE = 1e100

Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Temperature = Annotated[float, Field(ge=1e-9, le=1e12)]
Auto = Literal["auto"]
RewardOffset = Annotated[float, Field(ge=-MAX_REWARD, le=MAX_REWARD)] | Auto
RewardScale = Annotated[float, Field(gt=0, le=MAX_REWARD_SCALE)] | Auto


class AgentParameters(Strict):
    algorithm: str
    """The learner's name."""
    history: int = Field(1, ge=1, le=16)
    """How many of its last observations the learner sees as one."""
    reward_offset: RewardOffset | None = 0.0
    """The learner sees (reward + offset) × scale. "auto" lifts the least reward to 0. So does null,
    except that it rejects negative rewards on a task that can end."""
    reward_scale: RewardScale = 1.0
    """With "auto", the scale brings the greatest reward to 100. Results are not scaled."""


class NonNegativeRewardParameters(AgentParameters):
    reward_offset: RewardOffset | None = None
    """This learner needs rewards of at least 0, and sees (reward + offset) × scale. Left out, the
    offset lifts the least reward to 0, but a task that can end is rejected instead, since there
    an offset changes the task. "auto" lifts it in either case."""


@dataclass(frozen=True)
class Setting:
    """All that a learner may know before it acts. Observations and actions count from 0."""

    observation_labels: tuple[int | str, ...]
    action_labels: tuple[str, ...]
    # Observations below this index are emitted by states; others only start an episode.
    n_sensed: int
    lowest_reward: float  # As the learner sees it, after `reward_offset` and `reward_scale`.
    episodes: int
    max_steps: int

    @property
    def n_observations(self) -> int:
        return len(self.observation_labels)

    @property
    def n_actions(self) -> int:
        return len(self.action_labels)


class Step(NamedTuple):
    """One transition. `terminal` is false when the episode is truncated."""

    observation: int
    action: int
    reward: float
    next_observation: int
    next_allowed: Flags
    terminal: bool


class Learned(NamedTuple):
    """A learned table, for replays."""

    axes: tuple[str, ...]  # Of "subagent", "observation" and "action", in this order.
    values: NDArray[Any]


class Learner:
    """The state of one trial. The first paragraph of a subclass's docstring describes it to users.

    `__init__` is plain Python. It sets every attribute (numbers, NumPy arrays, or objects that hold
    those), or raises SpecError for a setting that it cannot learn in. Each trial starts from its
    own copy of each attribute; arrays that are not writeable are shared. The methods from
    `begin_trial` to `follow` are compiled by Numba, unless `compiled` is false. They may call one
    another and `@inline` functions, and may assign to numbers and into arrays. A number keeps the
    type that it starts with, so start a float as 0.0.
    """

    Parameters: ClassVar[type[AgentParameters]]
    revision: ClassVar[str] = "1"  # Change it whenever a trial's results would change.
    columns: ClassVar[tuple[str, ...]] = ()  # What `end_episode` reports.
    compiled: ClassVar[bool] = True

    # The engine sets these two after `__init__`.
    random: RandomStream  # The only source of randomness that a learner may use.
    learning: bool  # False in evaluation episodes, which must change no table.

    def __init__(self, parameters: Any, setting: Setting) -> None:
        pass

    def begin_trial(self) -> None:
        """Sample the random initial state of the trial."""

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        """Reset the per-episode state. Evaluation episodes call this too."""

    def act(self, observation: int, allowed: Flags) -> int:
        """Choose an action for which `allowed[action]` is true."""
        raise NotImplementedError

    def prepare(self, step: Step) -> None:
        """Optional, for speed: work that `learn` and `follow` both need, called just before either.

        A long calculation that is split here overlaps better with those of other trials.
        """

    def learn(self, step: Step) -> None:
        """Update the tables and the context from `step`."""

    def end_episode(self, columns: Floats) -> None:
        """Write this episode's value for each of `Learner.columns`, after termination or
        truncation.
        """

    def act_greedily(self, observation: int, allowed: Flags) -> int:
        """Replaces `act` in evaluation episodes."""
        return self.act(observation, allowed)

    def follow(self, step: Step) -> None:
        """Replaces `learn` in evaluation episodes: update the context, but no table."""

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        """For replays, in plain Python: return the inputs of the next action selection.

        Any of `subagent` (its index in the chain), `q` (real or complex, for each action),
        `reference` (complex) and `probabilities` (for each action).
        """
        return {}

    def tables(self) -> dict[str, Learned]:
        """For replays, in plain Python: return the learned tables by name."""
        return {}

    def subgoals(self) -> list[list[int]]:
        """For replays, in plain Python: the observations at which each subagent hands over."""
        return []


def table(*shape: int, dtype: DTypeLike = np.float64, fill: complex = 0) -> NDArray[Any]:
    """Allocate an array of `shape`. Raise SpecError first if it would exceed MAX_TABLE_BYTES."""
    check_table_bytes(prod(shape) * np.dtype(dtype).itemsize)
    return np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)


def check_table_bytes(byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        message = (
            f"its tables would take {byte_count / 2**20:,.0f} MiB a trial in this environment; "
            "use fewer observations, fewer subagents or a shorter history"
        )
        raise SpecError(FieldError("", message, None, f"at most {MAX_TABLE_BYTES // 2**20} MiB"))
