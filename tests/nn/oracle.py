"""Luong et al.'s equations for one unpadded sentence, in plain NumPy and float64."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def lstm(w, x, h, c, extra=0):
    gates = x @ w["input"]["kernel"] + w["input"]["bias"] + h @ w["recurrent"]["kernel"] + extra
    i, f, o, g = np.split(gates, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def read(w, inputs, backwards):
    h = c = np.zeros(len(w["recurrent"]["kernel"]))
    states = []
    for x in inputs[::-1] if backwards else inputs:
        h, c = lstm(w, x, h, c)
        states.append(h)
    return np.array(states[::-1] if backwards else states), h, c


def encode(w, model, source, drop):
    memory, finals = w["source_embedder"]["embedding"][source], []
    for depth in range(model.num_layers):
        cells = w["encoder"]["layers"][depth]
        memory = memory * drop("encoder", depth)[: len(source)]
        passes = [read(cells[0], memory, model.reverse_source)]
        if model.bidirectional:
            passes.append(read(cells[1], memory, not model.reverse_source))
        memory, h, c = (np.concatenate(parts, axis=-1) for parts in zip(*passes, strict=True))
        finals.append((h, c))
    return memory, finals


def score(w, options, h, m, s):
    divisor = np.sqrt(len(h)) if options.scale else 1
    if options.score == "dot":
        return h @ m / divisor
    if options.score == "general":
        return h @ w["project"]["kernel"].T @ m / divisor
    if options.score == "concat":
        whole = np.concatenate([w["query"]["kernel"], w["project"]["kernel"]]).T
        return w["vector"]["kernel"][:, 0] @ np.tanh(whole @ np.concatenate([h, m]))
    return (w["project"]["kernel"].T @ h)[s]


def attend(w, options, h, memory, t):
    size, radius = len(memory), options.radius
    window = range(size)
    if options.window == "local_m":
        p = min(t, size - 1)
    elif options.window == "local_p":
        hidden = np.tanh(w["window"]["project"]["kernel"].T @ h)
        p = size * sigmoid(w["window"]["vector"]["kernel"][:, 0] @ hidden)
    if options.window != "global":
        window = [s for s in window if int(p) - radius <= s <= int(p) + radius]
    cut = len(window) < size
    window = [s for s in window if options.score != "location" or s < options.slots]
    a = np.zeros(size)
    if window:
        a[window] = softmax(
            np.array([score(w.get("score"), options, h, memory[s], s) for s in window])
        )
    if options.window == "local_p" and options.gaussian:
        a *= np.exp(-((np.arange(size) - p) ** 2) / (2 * (radius / 2) ** 2))
    return a, cut


def run(w, model, source, previous, drop=lambda *place: np.ones((99, 1))):
    """Per step: the log-probabilities, the attention weights, and whether the window cut.

    `drop(stack, depth)` is the dropout mask on a layer's input; the fed h̃ has the depth -1.
    """
    memory, states = encode(w, model, source, drop)
    decoder, attending = w["decoder"], model.attention.window != "none"
    output, steps = np.zeros(model.hidden_size), []
    for t, word in enumerate(previous):
        x = w["target_embedder"]["embedding"][word]
        for depth in range(model.num_layers):
            feeding = depth == 0 and attending and model.input_feeding
            x = x * drop("decoder", depth)[t]
            fed = (output * drop("decoder", -1)[t]) @ decoder["feed"]["kernel"] if feeding else 0
            states[depth] = lstm(decoder["layers"][depth], x, *states[depth], fed)
            x = states[depth][0]
        output, a, cut = x, None, False
        if attending:
            a, cut = attend(decoder.get("attention", {}), model.attention, x, memory, t)
            output = np.tanh(np.concatenate([a @ memory, x]) @ decoder["combine"]["kernel"])
        logits = output @ w["output"]["project"]["kernel"] + w["output"]["project"]["bias"]
        steps.append((np.log(softmax(logits)), a, cut))
    return tuple(zip(*steps, strict=True))
