"""An independent, dense reference parser of .POMDP files, and a randomized writer."""

import re
from typing import NamedTuple

import numpy as np

KEYWORDS = {"discount", "values", "states", "actions", "observations", "start", "T", "O", "R"}


class DensePomdp(NamedTuple):
    start: np.ndarray
    transitions: np.ndarray  # [action, state, next state]
    emissions: np.ndarray  # [action, next state, observation]
    rewards: np.ndarray  # [action, state, next state, observation]


def parse_dense_pomdp(text):
    statements = []
    for word in re.sub(r"#.*", "", text).replace(":", " : ").split():
        if word in KEYWORDS:
            statements.append([])
        statements[-1].append(word)
    settings = {words[0]: words[1:] for words in statements}
    states, actions, observations = (
        [str(n) for n in range(int(words[0]))] if words[0].isdigit() else words
        for words in (settings[key][1:] for key in ("states", "actions", "observations"))
    )

    def parse_index(word, names):
        return slice(None) if word == "*" else int(word) if word.isdigit() else names.index(word)

    match settings.get("start", [":", "uniform"]):
        case [":", "uniform"]:
            start = np.ones(len(states))
        case ["include", ":", *words]:
            start = np.isin(range(len(states)), [parse_index(word, states) for word in words]) * 1.0
        case [":", *words]:
            start = np.array(words, float)
    axes = {
        "T": [actions, states, states],
        "O": [actions, states, observations],
        "R": [actions, states, states, observations],
    }
    tables = {name: np.zeros([len(axis) for axis in axes[name]]) for name in axes}
    for name, *words in (words for words in statements if words[0] in axes):
        index_count = words.count(":")
        index = tuple(map(parse_index, words[1 : 2 * index_count : 2], axes[name], strict=False))
        shape = tables[name].shape
        match words[2 * index_count :]:
            case ["uniform"]:
                tables[name][index] = 1 / shape[-1]
            case ["identity"]:
                tables[name][index] = np.eye(shape[-1])
            case ["reset"]:
                tables[name][index] = start
            case numbers:
                tables[name][index] = np.array(numbers, float).reshape(shape[index_count:])
    sign = -1 if "cost" in settings["values"] else 1
    distributions = (x / x.sum(axis=-1, keepdims=True) for x in (start, tables["T"], tables["O"]))
    return DensePomdp(*distributions, sign * tables["R"])


def generate_random_pomdp(random):
    """Rows and whole matrices often repeat, so that the writer can use wildcards."""
    n_states, n_actions, n_observations = (random.randint(1, maximum) for maximum in (20, 3, 3))
    n_states = n_states if n_states > 16 else n_states % 4 + 1

    def sample_distribution(size):
        weights = np.array([random.choice([0, 0, 1, 2, 5]) for _ in range(size)])
        return weights / weights.sum() if weights.any() else np.full(size, 1 / size)

    def stack_samples(size, sample):
        return np.array(
            [sample()] * size if random.random() < 0.3 else [sample() for _ in range(size)]
        )

    start = sample_distribution(n_states)

    def sample_matrix(columns):
        if columns == n_states and random.random() < 0.2:
            return np.eye(n_states)
        resets = 0.2 * (columns == n_states)
        return stack_samples(
            n_states, lambda: start if random.random() < resets else sample_distribution(columns)
        )

    shape = (n_actions, n_states, n_states, n_observations)
    varying = [size if random.random() < 0.6 else 1 for size in shape]
    rewards = random.choices([0, 0, -1, 2.5, 1e-7, -1e6], k=np.prod(varying))
    return DensePomdp(
        start,
        stack_samples(n_actions, lambda: sample_matrix(n_states)),
        stack_samples(n_actions, lambda: sample_matrix(n_observations)),
        np.broadcast_to(np.reshape(rewards, varying), shape),
    )


def format_pomdp(pomdp, random):
    """Format `pomdp` in a random valid syntax, including entries that later ones overwrite."""
    n_actions, n_states, n_observations = pomdp.emissions.shape
    keyword_like_names = ["R", "T", "reset", "uniform", "start", "states", "x-1", "é", "2b", "O"]
    states, actions, observations = (
        [
            *random.sample(keyword_like_names, len(keyword_like_names)),
            *(f"n{n}" for n in range(size)),
        ][:size]
        if random.random() < 0.6
        else [str(n) for n in range(size)]
        for size in (n_states, n_actions, n_observations)
    )
    sign = random.choice([1, -1])

    def sample_separator():
        return random.choice([" ", " ", "\t", "\n", "\r\n", " # T: * 0.5\n"])

    def sample_colon():
        return random.choice([":", ": ", " : ", "\n:\n"])

    def format_numbers(values):
        forms = ["{!r}", "{:.17e}", "{:+.17g}"]
        return sample_separator().join(
            random.choice(forms).format(x) for x in np.ravel(values).tolist()
        )

    def format_entries(name, values, axes, index=()):
        head = name + "".join(sample_colon() + word for word in index)
        if index and random.random() < 0.2:
            yield head + sample_separator() + format_numbers(np.full(values.shape, 0.25))
        if index and values.ndim <= 2 and (values.ndim == 0 or random.random() < 0.6):
            bodies = [format_numbers(values)]
            if name != "R" and values.ndim:
                bodies += ["uniform"] * 3 * bool((values == 1 / values.shape[-1]).all())
                bodies += ["identity"] * 3 * np.array_equal(values, np.eye(len(values)))
                bodies += ["reset"] * 3 * (name == "T" and np.array_equal(values, pomdp.start))
            yield head + sample_separator() + random.choice(bodies)
            return
        default = random.random() < 0.5
        if default:
            yield from format_entries(name, values[0], axes[1:], (*index, "*"))
        for position, part in enumerate(values):
            if not (default and np.array_equal(part, values[0])):
                word = random.choice([axes[0][position], str(position)])
                yield from format_entries(name, part, axes[1:], (*index, word))

    lines = [
        f"values{sample_colon()}{'reward' if sign == 1 else 'cost'}",
        f"discount{sample_colon()}.9",
    ]
    for key, names in {"states": states, "actions": actions, "observations": observations}.items():
        lines.append(
            key
            + sample_colon()
            + (str(len(names)) if names[0] == "0" else sample_separator().join(names))
        )
    random.shuffle(lines)
    start_forms = [f"start{sample_colon()}{format_numbers(pomdp.start)}"]
    if np.ptp(pomdp.start[pomdp.start > 0]) == 0:
        for word, listed in {"include": pomdp.start > 0, "exclude": pomdp.start == 0}.items():
            if listed.any():
                start_forms.append(
                    f"start {word}{sample_colon()}{' '.join(np.array(states)[listed])}"
                )
    lines.append(random.choice(start_forms))
    tables = [
        format_entries("T", pomdp.transitions, [actions, states, states]),
        format_entries("O", pomdp.emissions, [actions, states, observations]),
        format_entries("R", sign * pomdp.rewards, [actions, states, states, observations]),
    ]
    random.shuffle(tables)
    return "".join(line + sample_separator() for part in [lines, *tables] for line in part)
