"""Reference implementations of the papers' rules, sharing no code with the learners.

They sample nothing. Given a kernel's transitions, they must reproduce its tables.
"""

import cmath
import copy
import math
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal


def normalize_allowed_weights(weights, allowed):
    total = sum(weight for weight, is_allowed in zip(weights, allowed, strict=True) if is_allowed)
    return [
        float(w / total) if is_allowed else 0.0
        for w, is_allowed in zip(weights, allowed, strict=True)
    ]


@dataclass(eq=False)
class Subagent:
    subgoal: list
    hq: list
    q: dict = field(default_factory=lambda: defaultdict(complex))


class ReferenceComplexQ:
    """With one subagent this is flat complex-valued Q-learning."""

    def __init__(self, parameters, subgoals, n_sensed):
        self.parameters, self.beta = (
            parameters,
            cmath.exp(1j * math.radians(parameters.phase_degrees)),
        )
        self.chain = [Subagent(subgoal, [0.0] * n_sensed) for subgoal in subgoals]

    def get_allowed_values(self, m, observation, allowed):
        return [
            self.chain[m].q[observation, a] for a, is_allowed in enumerate(allowed) if is_allowed
        ]

    def project_value(self, value):
        return (value * self.reference.conjugate()).real

    def begin_episode(self, observation, allowed, choose_subgoal):
        self.m, self.choose_subgoal = 0, choose_subgoal
        self.observations, self.trace, self.rewards = [observation], [], defaultdict(list)
        self.reference = max(self.get_allowed_values(0, observation, allowed), key=abs)
        choose_subgoal(0, self.chain[0])

    def get_action_probabilities(self, observation, allowed):
        fits = [
            self.project_value(self.chain[self.m].q[observation, a]) for a in range(len(allowed))
        ]
        max_fit = max(fit for fit, is_allowed in zip(fits, allowed, strict=True) if is_allowed)
        return normalize_allowed_weights(
            [math.exp(min(0, fit - max_fit) / self.parameters.temperature) for fit in fits], allowed
        )

    def learn(self, step):
        parameters, active_subagent, pair = (
            self.parameters,
            self.chain[self.m],
            (step.observation, step.action),
        )
        self.rewards[self.m].append(step.reward)
        self.trace.append((active_subagent, pair))
        self.observations.append(step.next_observation)
        is_subgoal_met = (
            self.observations[-len(active_subagent.subgoal) :] == active_subagent.subgoal
        )
        hands_over = is_subgoal_met and active_subagent is not self.chain[-1] and not step.terminal
        if hands_over:
            self.m += 1
            self.choose_subgoal(self.m, self.chain[self.m])

        def set_reference():
            if hands_over:
                next_values = self.get_allowed_values(
                    self.m, step.next_observation, step.next_allowed
                )
                self.reference = max(next_values, key=abs)
            else:
                self.reference = active_subagent.q[pair] / self.beta

        set_reference()
        target = step.reward
        if not step.terminal:
            next_values = self.get_allowed_values(self.m, step.next_observation, step.next_allowed)
            target += parameters.gamma * max(next_values, key=self.project_value)
        for k, (subagent, traced_pair) in enumerate(reversed(self.trace[-parameters.traces :])):
            subagent.q[traced_pair] = (1 - parameters.alpha) * subagent.q[
                traced_pair
            ] + parameters.alpha * target * self.beta ** (k + 1)
        set_reference()

    def update_hq(self):
        rate = self.parameters.subgoal_alpha
        for m in sorted(self.rewards, reverse=True):
            target = sum(self.rewards[m])
            if m + 1 in self.rewards:
                target += self.parameters.gamma ** len(self.rewards[m]) * max(self.chain[m + 1].hq)
            hq, (subgoal,) = self.chain[m].hq, self.chain[m].subgoal
            hq[subgoal] = (1 - rate) * hq[subgoal] + rate * target

    def grow_hierarchy(self, completed_episodes):
        """Return the index of the subagent that now needs a new subgoal, if any."""
        parameters = self.parameters
        candidates = [
            m for m, rewards in self.rewards.items() if len(rewards) >= parameters.grow_threshold
        ]
        is_due = parameters.grow_every and completed_episodes % parameters.grow_every == 0
        if not (is_due and candidates and len(self.chain) < parameters.max_subagents):
            return None
        original = self.chain[max(candidates)]
        self.chain.insert(max(candidates) + 1, copy.deepcopy(original))
        original.hq = [0.0] * len(original.hq)
        return max(candidates)


class ReferenceProfitSharing:
    """Both kinds of profit sharing, in decimals, so that no credit underflows."""

    def __init__(self, parameters, n_actions):
        self.parameters, self.n_actions, self.weights = parameters, n_actions, {}

    def begin_episode(self):
        self.rules = []

    def get_weights(self, observation):
        return self.weights.get(
            observation, [Decimal(self.parameters.initial_weight or 1)] * self.n_actions
        )

    def get_action_probabilities(self, observation, allowed):
        return normalize_allowed_weights(self.get_weights(observation), allowed)

    def learn(self, step):
        self.rules.append((step.observation, step.action))
        if step.reward <= 0:
            return
        reward = Decimal(step.reward)
        if self.parameters.algorithm == "episode_profit_sharing":
            credit = reward / Decimal(self.n_actions) ** len(self.rules)
            credits = [(rule, credit) for rule in set(self.rules)]
        else:
            decay = (
                Decimal(self.parameters.decay)
                if self.parameters.decay
                else 1 / Decimal(self.n_actions)
            )
            credits = [(rule, reward * decay**x) for x, rule in enumerate(self.rules[::-1], 1)]
        for (observation, action), credit in credits:
            initial_weight = (
                Decimal(self.parameters.initial_weight)
                if self.parameters.initial_weight
                else credit
            )
            self.weights.setdefault(observation, [initial_weight] * self.n_actions)[action] += (
                credit
            )
        self.rules = []
