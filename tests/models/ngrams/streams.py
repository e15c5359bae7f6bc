import numpy as np

from jaxmt.text.tokenizers.words import EOS, RESERVED, UNK

SIZE = 30
NAMES = [*RESERVED, *(f"w{index}" for index in range(len(RESERVED), SIZE))]


def random_lines(seed, count, size=SIZE):
    """Some are empty. Frequent words are much more so, and some words depend on earlier ones."""
    rng = np.random.default_rng(seed)
    ids = np.array([UNK, *range(len(RESERVED), size)])
    weights = np.arange(1, len(ids) + 1) ** -1.8
    lines = []
    for length in rng.integers(0, 9, count):
        ranks = rng.choice(len(ids), length, p=weights / weights.sum())
        for place in range(2, length):
            if rng.random() < 0.4:
                ranks[place] = (ranks[place - 2] + 2 * ranks[place - 1] + 1) % 7
        lines.append(ids[ranks].tolist())
    return lines


def stream(lines):
    return np.array([index for line in lines for index in (*line, EOS)], np.int32)
