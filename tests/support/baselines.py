"""Textbook implementations of the baselines, sharing no code with the learners.

They sample nothing. Given a kernel's transitions, they must reproduce its tables.
"""

import numpy as np


def anneal_value(first, last, episode, episodes):
    return first if last is None else np.interp(episode, [0, max(1, episodes - 1)], [first, last])


def normalize_weights(flags):
    return np.array(flags) / np.sum(flags)


def get_greedy_probabilities(q, allowed):
    return normalize_weights((q == q[allowed].max()) & allowed)


def get_softmax_probabilities(q, allowed, temperature):
    return normalize_weights(np.exp(np.minimum(0, q - q[allowed].max()) / temperature) * allowed)


def get_action_probabilities(parameters, q, allowed, episode, episodes):
    """For Q-learning and Sarsa."""
    duration = parameters.anneal_episodes or episodes
    if parameters.exploration == "boltzmann":
        return get_softmax_probabilities(
            q,
            allowed,
            anneal_value(parameters.temperature, parameters.final_temperature, episode, duration),
        )
    epsilon = anneal_value(parameters.epsilon, parameters.final_epsilon, episode, duration)
    return epsilon * normalize_weights(allowed) + (1 - epsilon) * get_greedy_probabilities(
        q, allowed
    )


def get_max_next_value(q, step):
    return 0 if step.terminal else q[step.next_observation][step.next_allowed].max()


def update_q_learning(parameters, q, step):
    pair = step.observation, step.action
    q[pair] = (1 - parameters.alpha) * q[pair] + parameters.alpha * (
        step.reward + parameters.gamma * get_max_next_value(q, step)
    )


def update_sarsa(parameters, q, traces, step, next_action):
    pair = step.observation, step.action
    next_value = 0 if step.terminal else q[step.next_observation, next_action]
    delta = step.reward + parameters.gamma * next_value - q[pair]
    traces[pair] = 1
    q += parameters.alpha * delta * traces
    traces *= parameters.gamma * parameters.trace_decay


def update_hq_learning(parameters, q, hq, subgoals, steps, actors):
    """`actors[t]` takes step t; the last of them would have taken the step after the end."""
    trace_decay, returns = parameters.trace_decay, []
    for t, step in reversed(list(enumerate(steps))):
        next_value = get_max_next_value(q[actors[t + 1]], step)
        if returns:
            next_value = (1 - trace_decay) * next_value + trace_decay * returns[-1]
        returns.append(step.reward + parameters.gamma * next_value)
    for step, m, target in zip(steps[::-1], actors[-2::-1], returns, strict=True):
        rule = m, step.observation, step.action
        q[rule] = (1 - parameters.alpha) * q[rule] + parameters.alpha * target

    targets = {}
    for m in range(actors[-2], -1, -1):
        rewards = [step.reward for step, actor in zip(steps, actors, strict=False) if actor == m]
        targets[m] = sum(rewards)
        if m + 1 in targets:
            next_value = (1 - trace_decay) * hq[m + 1].max() + trace_decay * targets[m + 1]
            targets[m] += parameters.gamma ** len(rewards) * next_value
    for m, target in targets.items():
        hq[m, subgoals[m]] = (1 - parameters.subgoal_alpha) * hq[
            m, subgoals[m]
        ] + parameters.subgoal_alpha * target
