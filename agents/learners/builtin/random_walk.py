"""The uniform random policy: the baseline that every learner should beat."""

from typing import Any, Literal

import numpy as np

from agents.environments.model import Flags
from agents.learners.base import AgentParameters, Learner, Setting
from agents.learners.choice import padded
from agents.learners.exploration import sample_action_at_threshold, split_random_word
from agents.learners.marks import make_readonly


class RandomParameters(AgentParameters):
    algorithm: Literal["random"] = "random"


class RandomWalk(Learner):
    """Draws uniformly from the allowed actions, and learns nothing."""

    Parameters = RandomParameters

    def __init__(self, parameters: RandomParameters, setting: Setting) -> None:
        self.zero_scores = make_readonly(np.zeros(padded(setting.n_actions)))

    def act(self, observation: int, allowed: Flags) -> int:
        draw, _ = split_random_word(self.random.draw_word())
        return sample_action_at_threshold(-np.inf, self.zero_scores, 0, allowed, draw)

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        return {"probabilities": allowed / allowed.sum()}
