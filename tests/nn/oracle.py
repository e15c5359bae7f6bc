"""The papers' equations for one unpadded sentence, in plain NumPy and float64."""

from types import SimpleNamespace

import numpy as np

from tests.nn import language_oracle, transformer_oracle


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def dense(w, x):
    return x @ w["kernel"] + w.get("bias", 0)


def layer_norm(w, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6) * w["scale"] + w["bias"]


def keep_all(*place):
    return np.ones((99, 1))


def cell(kind, w, x, h, c, extra=0):
    """`extra` is what a decoder feeds its first layer."""
    if kind in ("mogrifier", "nas"):
        options = SimpleNamespace(cell=kind, cap_input_gate=False)
        options.mogrifier = SimpleNamespace(rounds=5, rank=0)
        return language_oracle.cell(options, w, x + extra, h, c)
    given, own = dense(w["input"], x) + extra, dense(w["recurrent"], h)
    if kind == "rnn":
        return np.tanh(given + own), c
    if kind == "gru":
        (z, r, n), (u_z, u_r) = np.split(given, 3), np.split(own, 2)
        z, r = sigmoid(z + u_z), sigmoid(r + u_r)
        return (1 - z) * h + z * np.tanh(n + dense(w["recurrent_candidate"], r * h)), c
    i, f, o, g = np.split(given + own, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def link(w, model, depth, h, below):
    x = h + below if model.residual and depth else h
    return layer_norm(w["links"][depth]["norm"], x) if model.layer_norm else x


def read(kind, w, inputs, backwards):
    h = c = np.zeros(len(w["recurrent"]["kernel"]))
    states = []
    for x in inputs[::-1] if backwards else inputs:
        h, c = cell(kind, w, x, h, c)
        states.append(h)
    return np.array(states[::-1] if backwards else states), h, c


def embed(w, model, side, ids):
    """A table that is tied, or that a Transformer reads, is multiplied by √size."""
    side = "target" if model.tie_embeddings in ("all", "inputs") else side
    reader = model.encoder if side == "source" else model.decoder
    scaled = reader == "transformer" or (side == "target" and model.tie_embeddings != "none")
    scaled &= model.transformer.embedding_scale == "input"
    return w[f"{side}_embedder"]["embedding"][ids] * (model.embed_size**0.5 if scaled else 1)


def encode(w, model, source, drop=keep_all):
    """The values, the keys, the summary, and each recurrent layer's last (h, c)."""
    x, w, finals = embed(w, model, "source", source), w["encoder"], []
    layers = [w["layers"][depth] for depth in range(model.encoder_layers or model.num_layers)]
    if model.encoder == "transformer":
        x = transformer_oracle.stack(model, w, x, causal=False)[0]
        return x, x, x.mean(axis=0), finals
    if model.encoder == "bag":
        x = np.vstack([x, x.mean(axis=0)])
        for layer in layers:
            x = np.tanh(dense(layer, x))
        return x[:-1], x[:-1], x[-1], finals
    if model.encoder == "convolutional":
        slots = [min(s, model.convolution.slots - 1) for s in range(len(x))]
        e = x + w["positions"]["embedding"][slots]
        x = dense(w["input"], e)
        for layer in layers:
            a, b = np.split(convolve(layer, x, model.convolution.width), 2, axis=1)
            x = np.sqrt(0.5) * (x + a * sigmoid(b))
        z = dense(w["output"], x)
        return np.sqrt(0.5) * (z + e), z, np.sqrt(0.5) * (z + e).mean(axis=0), finals
    kind = model.cell if model.encoder_cell == "same" else model.encoder_cell
    for depth, cells in enumerate(layers):
        dropped = x * drop("encoder", depth)[: len(source)]
        passes = [read(kind, cells[0], dropped, model.reverse_source)]
        if model.bidirectional:
            passes.append(read(kind, cells[1], dropped, not model.reverse_source))
        states, h, c = (np.concatenate(parts, axis=-1) for parts in zip(*passes, strict=True))
        x = link(w, model, depth, states, x)
        finals.append((h, c))
    return x, x, h, finals


def convolve(w, x, width):
    result = np.tile(w["bias"], (len(x), 1))
    for offset, kernel in enumerate(np.split(w["kernel"], width), -(width // 2)):
        for s in range(len(x)):
            if 0 <= s + offset < len(x):
                result[s] += x[s + offset] @ kernel
    return result


def score(w, options, h, m, s):
    divisor = np.sqrt(len(h)) if options.scale else 1
    if options.score == "dot":
        return h @ m * (1 / divisor + (w["scale_offset"][0] if options.learn_scale else 0))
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
        v = w["window"]["vector"]["kernel"][:, 0] / (np.sqrt(len(h)) if options.scale_centre else 1)
        p = size * sigmoid(v @ hidden)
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


def readout(w, kind, x, embedded):
    if kind == "tanh":
        return np.tanh(dense(w["combine"], x))
    if kind == "relu":
        return np.maximum(dense(w["combine"]["project"], x), 0)
    if kind == "mlp":
        hidden = np.maximum(0, dense(w["combine"]["first"], x))
        return np.tanh(dense(w["combine"]["second"], hidden))
    if kind == "maxout":
        units = dense(w["combine"]["project"], np.concatenate([x, embedded]))
        return np.maximum(units[::2], units[1::2])
    return x


def first_states(w, model, summary, finals):
    zeros = np.zeros(model.hidden_size)
    if model.bridge == "zeros":
        return [(zeros, zeros)] * model.num_layers
    if "bridge" not in w:
        return finals
    if model.bridge == "backward":
        summary = np.split(summary, 2)[0 if model.reverse_source else 1]
    layers = w["bridge"]["layers"]
    return [(np.tanh(dense(layers[depth], summary)), zeros) for depth in range(model.num_layers)]


def recur(w, model, encoded, inputs, drop):
    (values, keys, summary, finals), options = encoded, model.attention
    order = None if options.window == "none" else options.order
    if model.summary == "every_step":
        summary = np.tanh(dense(w["summarise"], summary))
    states = first_states(w, model, summary, finals)
    context = None if model.summary == "first_state" else summary
    plain = "tanh" if order or context is not None else "linear"
    output, a, cut = None, None, False
    for t, embedded in enumerate(inputs):
        if order == "before":
            a, cut = attend(w.get("attention", {}), options, states[-1][0], keys, t)
            context = a @ values
        fed = output if order == "after" and model.input_feeding else None
        fed = context if order == "before" or model.summary == "every_step" else fed
        extra = 0 if fed is None else dense(w["feed"], fed * drop("decoder", -1)[t])
        x = embedded
        for depth in range(model.num_layers):
            given = x * drop("decoder", depth)[t], *states[depth], 0 if depth else extra
            states[depth] = cell(model.cell, w["layers"][depth], *given)
            x = link(w, model, depth, states[depth][0], x)
        if order == "after":
            a, cut = attend(w.get("attention", {}), options, x, keys, t)
            context = a @ values
        x = x if context is None else np.concatenate([context, x])
        output = readout(w, plain if model.readout == "auto" else model.readout, x, embedded)
        yield output, a, cut


def run(w, model, source, previous, drop=keep_all):
    """Per step: the log-probabilities, the attention weights, and whether the window cut.

    `drop(stack, depth)` is the dropout mask on a recurrent layer's input; what is fed has depth -1.
    """
    encoded, inputs = encode(w, model, source, drop), embed(w, model, "target", list(previous))
    if model.decoder == "transformer":
        outputs, attention, cut = transformer_oracle.stack(
            model, w["decoder"], inputs, True, encoded[1::-1]
        )
    else:
        outputs, attention, cut = zip(
            *recur(w["decoder"], model, encoded, inputs, drop), strict=True
        )
    outputs, output = np.array(outputs), w.get("output", {})
    if model.transformer.embedding_scale == "output":
        outputs = outputs / np.sqrt(outputs.shape[1])
    if model.tie_embeddings in ("none", "inputs"):
        logits = dense(output["project"], outputs)
    else:
        outputs = dense(output["adapter"], outputs) if "adapter" in output else outputs
        logits = outputs @ w["target_embedder"]["embedding"].T + output.get("bias", 0)
    return tuple(np.log(softmax(step)) for step in logits), attention, cut
