"""Plug-ins with one defect each. `plugins.install_flawed_learners` installs a copy of this file."""

import os
import random
import signal
import sys
from typing import Literal

import numpy as np
from pydantic import Field, create_model
from pydantic.alias_generators import to_snake

from agents.learners import AgentParameters, Learner, table
from agents.learners.exploration import find_max_value

GLOBAL_STATE = {"trials": 0, "last": 0}


class CountParameters(AgentParameters):
    count: int = Field(1, ge=0, le=3)
    """Any number."""


class RandomLearner(Learner):
    compiled = False

    def __init_subclass__(cls):
        name = to_snake(cls.__name__)
        cls.Parameters = create_model(
            name, __base__=CountParameters, algorithm=(Literal[name], name)
        )
        cls.__doc__ = "A learner for tests."

    def __init__(self, parameters, setting):
        self.count, self.shift = parameters.count, 0

    def act(self, observation, allowed):
        choices = np.flatnonzero(allowed)
        return choices[(self.random.below(len(choices)) + self.shift) % len(choices)]


class Sound(RandomLearner):
    pass


class GlobalRandom(RandomLearner):
    def learn(self, step):
        self.shift = random.randrange(9)


class SeededGlobalRandom(RandomLearner):
    def begin_trial(self):
        np.random.seed(self.random.below(2**32))

    def learn(self, step):
        self.shift = np.random.randint(9)


class HashOrder(RandomLearner):
    def learn(self, step):
        self.shift = hash(f"text {step.observation}")


class SharedAmongTrials(RandomLearner):
    def __init__(self, parameters, setting):
        GLOBAL_STATE["trials"] = 0

    def begin_trial(self):
        self.shift = GLOBAL_STATE["trials"]
        GLOBAL_STATE["trials"] += 1


class ExternalState(RandomLearner):
    def begin_episode(self, observation, allowed):
        GLOBAL_STATE["last"] = 0

    def learn(self, step):
        self.shift, GLOBAL_STATE["last"] = GLOBAL_STATE["last"], step.action


class LearnsInEvaluation(RandomLearner):
    def follow(self, step):
        self.shift += 1


class MutatesInExplain(RandomLearner):
    def explain(self, observation, allowed):
        self.shift += 1
        return {}


class FourActions(RandomLearner):
    compiled = True

    def __init__(self, parameters, setting):
        self.shift, self.action_counts = 0, table(4)

    def learn(self, step):
        self.action_counts[step.action] += 1


class UnpaddedRows(RandomLearner):
    def __init__(self, parameters, setting):
        self.shift, self.row = 0, table(setting.n_actions)

    def learn(self, step):
        find_max_value(self.row, 0, step.next_allowed)


class OverflowsBuffer(RandomLearner):
    def begin_episode(self, observation, allowed):
        self.memory, self.step_count = table(1000), 0

    def learn(self, step):
        self.memory[self.step_count] = step.reward
        self.step_count += 1


class DividesByCount(RandomLearner):
    def __init__(self, parameters, setting):
        self.shift = 1 // parameters.count


class IgnoresMasks(RandomLearner):
    def act(self, observation, allowed):
        return self.random.below(len(allowed))


class NotFinite(RandomLearner):
    columns = ("undefined", "endless", "huge")

    def end_episode(self, columns):
        columns[:] = np.nan, np.inf * (-1) ** self.random.below(2), 1e308
        columns[:] = columns if self.random.below(2) else 1


class Uncompilable(RandomLearner):
    compiled = True

    def act(self, observation, allowed):
        return self.get_first_action(allowed)

    def get_first_action(self, allowed):
        return int(np.argmax(allowed)) + os.getpid() * 0


class AliasedArrays(RandomLearner):
    compiled = True

    def __init__(self, parameters, setting):
        self.shift, self.q = 0, table(2, 2)
        self.first_row = self.q[0]


class ReturnsNothing(RandomLearner):
    def act(self, observation, allowed):
        np.argmax(allowed)


class Raises(RandomLearner):
    def learn(self, step):
        raise RuntimeError("this learner always raises")


class Exits(RandomLearner):
    def learn(self, step):
        sys.exit("this learner always exits")


class Kills(RandomLearner):
    def learn(self, step):
        os.kill(os.getpid(), signal.SIGKILL)


class AlwaysExplores(RandomLearner):
    def learn(self, step):
        self.shift = step.action
