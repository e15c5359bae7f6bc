"""The applications' encoders for one unpadded source, in plain NumPy and float64.

Each gives the values, the keys and the summary.
"""

import numpy as np

from tests.nn.oracle import dense, read, softmax


def both_ways(w, kind, x):
    forward, backward = (read(kind, cell, x, bool(n)) for n, cell in w["layers"][0].items())
    return np.hstack([forward[0], backward[0]]), np.hstack([forward[1], backward[1]])


def pyramid(w, model, frames):
    x = frames[0]
    for depth, layer in w["encoder"]["layers"].items():
        x = np.hstack([x[::2], x[1::2]]) if depth else x
        x, summary = both_ways(layer, model.cell, x)
    return x, x, summary


def block(w, x, pools):
    padded, kernel = np.pad(x, [(1, 1), (1, 1), (0, 0)]), w["convolution"]["kernel"]
    x = np.empty((*x.shape[:2], kernel.shape[-1]))
    for i, j in np.ndindex(x.shape[:2]):
        x[i, j] = np.tensordot(padded[i : i + 3, j : j + 3], kernel, 3) + w["convolution"]["bias"]
    if pools:
        x = np.max([x[i::2, j::2] for i, j in np.ndindex(2, 2)], axis=0)
    x = (x - x.mean(axis=2, keepdims=True)) / np.sqrt(x.var(axis=2, keepdims=True) + 0.01)
    return np.maximum(0, x * w["norm"]["scale"] + w["norm"]["bias"])


def grid(w, model, x):
    w = w["encoder"]
    for depth, layer in w.get("blocks", {}).items():
        x = block(layer, x, pools=depth < len(w["blocks"]) - model.grid.extra)
    x = dense(w["project"], x) + w["row"]["embedding"][:, None]
    if model.grid.read_rows:
        x = np.array([both_ways(w["reader"], model.cell, row)[0] for row in x])
    else:
        x = x + w["column"]["embedding"][np.arange(x.shape[1]).clip(max=model.grid.slots - 1)]
    x = np.array([x[row, column] for column, row in np.ndindex(x.shape[1::-1])])
    return x, x, x.mean(axis=0)


def memory(w, model, sentences):
    table, w, d = w["source_embedder"]["embedding"], w["encoder"], model.embed_size
    x = np.zeros((len(sentences), d))
    for s, words in enumerate(sentences):
        for j, k in np.ndindex(len(words), d):
            share = (j + 1) / len(words)
            x[s, k] += (1 - share - (k + 1) / d * (1 - 2 * share)) * table[words[j], k]
    ages = np.arange(len(x))[::-1].clip(max=model.memory.slots - 1)
    keys, values = np.hsplit(dense(w["project"], x) + w["ages"][ages], 2)
    return values, keys, dense(w["question"], x[-1])


def comparison(w, model, sentences):
    def network(name, x):
        for layer in w["encoder"][name]["layers"].values():
            x = np.maximum(0, dense(layer, x))
        return x

    first, second = (w["source_embedder"]["embedding"][words] for words in sentences)
    rows = []
    for side, (own, other) in enumerate([(first, second), (second, first)]):
        for x in own:
            beta = softmax(network("attend", other) @ network("attend", x)) @ other
            v = network("compare", np.concatenate([x, beta, x - beta]))
            rows.append(np.concatenate([v * (side == 0), v * (side == 1)]))
    return np.array(rows), np.array(rows), np.sum(rows, axis=0)
