"""The Transformer and its parts as plain NumPy equations, one head and one query at a time."""

import math
from functools import partial

import numpy as np
from scipy.special import erf, expit, softmax


def affine(w, x):
    return x @ w["kernel"] + w.get("bias", 0)


def wave(position, size):
    angles = position / 10000 ** (2 * (np.arange(size) // 2) / size)
    return np.where(np.arange(size) % 2, np.cos(angles), np.sin(angles))


def rms_norm(own, w, x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + own.norm_epsilon) * w["scale"]


def norm(own, w, x):
    if own.norm == "rms":
        return rms_norm(own, w, x)
    return rms_norm(own, w, x - x.mean(-1, keepdims=True)) + w["bias"]


def feed_forward(own, w, x):
    def gelu(y):
        return y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))

    def swish(y):
        return y * expit(y)

    y, plain = affine(w["first"], x), {"gelu": gelu, "swish": swish}
    plain |= {"relu": lambda y: y * (y > 0), "exact_gelu": lambda y: y / 2 * (1 + erf(y / 2**0.5))}
    if own.activation in plain:
        return affine(w["second"], plain[own.activation](y))
    gate = {"swiglu": swish, "geglu": gelu}[own.activation](affine(w["gate"], x))
    return affine(w["second"], gate * y)


def rotated(own, x, position):
    """As complex numbers."""
    real, imaginary = np.split(x, 2)
    angles = position / own.rotary_base ** (2 * np.arange(len(real)) / len(x))
    turned = (real + 1j * imaginary) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag])


def slopes(heads):
    if math.log2(heads).is_integer():
        return [2 ** (-8 * h / heads) for h in range(1, heads + 1)]
    fewer = 2 ** int(math.log2(heads))
    return slopes(fewer) + slopes(2 * fewer)[::2][: heads - fewer]


def bucket(own, offset, causal):
    """In whole numbers: the last bucket whose geometric boundary the distance has reached."""
    count, distance = own.buckets if causal else own.buckets // 2, abs(offset)
    exact, wide = count // 2, count - count // 2
    reached = (
        k for k in range(wide) if distance**wide * exact**k >= own.max_distance**k * exact**wide
    )
    return (distance if distance < exact else exact + max(reached)) + count * (offset > 0)


def attend(own, w, x, keys, values, see):
    """`see(head, i, q, keys)` gives the visible places, their scores, and the weights' factor."""
    q = affine(w["query"], x).reshape(len(x), own.heads, -1)
    k, v = (
        affine(w[name], y).reshape(len(y), own.key_value_heads or own.heads, -1)
        for name, y in (("key", keys), ("value", values))
    )
    if own.query_key_norm:
        q, k = rms_norm(own, w["query_norm"], q), rms_norm(own, w["key_norm"], k)
    contexts, weights = np.zeros(q.shape), np.zeros((own.heads, len(x), len(k)))
    for i, head in np.ndindex(q.shape[:2]):
        shared = head * k.shape[1] // own.heads
        places, scores, factor = see(head, i, q[i, head], k[:, shared])
        weights[head, i, places] = softmax(scores) * factor
        contexts[i, head] = weights[head, i] @ v[:, shared]
    return affine(w["output"], contexts.reshape(len(x), -1)), weights


def stack(model, w, x, causal, memory=None):
    """The states and, given an encoder's (keys, values), the last attention to them and whether a
    window left out a word."""
    own, options = model.transformer, model.attention
    x = affine(w["input"], x) if "input" in w else x
    size, cut, last = x.shape[1], np.zeros(len(x), bool), None
    if own.positions == "learned":
        table = w["positions"]["embedding"] if model.encoder != "none" else w["positions"]
        x = x + [table[min(t, len(table) - 1)] for t in range(len(x))]
    elif own.positions.endswith("sinusoids"):
        order = (
            range(size)
            if own.positions == "sinusoids"
            else np.argsort(np.arange(size) % 2, stable=True)
        )
        x = x + [wave(t, size)[order] for t in range(len(x))]

    def scaled(scores, q):
        return np.array(scores) / (np.sqrt(len(q)) if own.scale else 1)

    def of_self(depth, head, i, q, keys):
        reach = own.memory if own.positions == "relative" else own.sliding_window or len(keys)
        places = [j for j in range(i + 1 if causal else len(keys)) if abs(i - j) <= reach]
        scores = scaled([q @ keys[j] for j in places], q)
        if own.positions == "rotary":
            scores = scaled([rotated(own, q, i) @ rotated(own, keys[j], j) for j in places], q)
        elif own.positions == "alibi":
            scores -= [slopes(own.heads)[head] * abs(i - j) for j in places]
        elif own.positions == "buckets":
            scores += [
                w["positions"]["embedding"][bucket(own, j - i, causal), head] for j in places
            ]
        elif own.positions == "relative":
            r = [affine(w["distances"][depth], wave(i - j, size)) for j in places]
            by_distance = np.reshape(r, (len(r), own.heads, -1))[:, head] @ (
                q + w["position_bias"][head]
            )
            scores += scaled(keys[places] @ w["content_bias"][head] + by_distance, q)
        return places, scores, 1

    def of_source(window, y, head, i, q, keys):
        centre, places = min(i, len(keys) - 1), np.arange(len(keys))
        if options.window == "local_p":
            hidden = np.tanh(affine(window["project"], y[i]))
            divisor = math.sqrt(len(hidden)) if options.scale_centre else 1
            centre = len(keys) * expit(affine(window["vector"], hidden)[0] / divisor)
        if options.window != "global":
            places = places[abs(places - math.floor(centre)) <= options.radius]
        cut[i] |= len(places) < len(keys)
        prior = np.exp(-((places - centre) ** 2) / (2 * (options.radius / 2) ** 2))
        has_prior = options.window == "local_p" and options.gaussian
        return places, scaled(keys[places] @ q, q), prior if has_prior else 1

    for depth, layer in sorted(w["layers"].items()):
        for name in "self_attention", "source_attention", "feed_forward":
            if not (p := layer.get(name)):
                continue
            y = norm(own, p["norm"], x) if own.pre_norm else x
            if name == "feed_forward":
                result = feed_forward(own, p, y)
            elif name == "self_attention":
                result, _ = attend(own, p, y, y, y, partial(of_self, depth))
            else:
                see = partial(of_source, layer.get("window"), y)
                result, last = attend(own, p, y, *memory, see)
            x = x + result if own.pre_norm else norm(own, p["norm"], x + result)
    x = norm(own, w["norm"], x) if own.pre_norm else x
    return x, None if last is None else last.mean(axis=0), cut
