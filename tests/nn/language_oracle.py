"""Language models as plain NumPy equations, one word at a time."""

import numpy as np
from scipy.special import expit as sigmoid
from scipy.special import log_softmax

from tests.nn import transformer_oracle
from tests.nn.transformer_oracle import affine


def relu(x):
    return np.maximum(x, 0)


def lstm(w, x, h, c, capped):
    i, f, o, g = np.split(affine(w["input"], x) + affine(w["recurrent"], h), 4)
    gate = np.minimum(sigmoid(i), 1 - sigmoid(f)) if capped else sigmoid(i)
    c = sigmoid(f) * c + gate * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def cell(model, w, x, h, c):
    if model.cell == "lstm":
        return lstm(w, x, h, c, model.cap_input_gate)
    if model.cell == "mogrifier":
        for i in range(1, model.mogrifier.rounds + 1):
            factors = [each["kernel"] for each in w["rounds"][i - 1]["layers"].values()]
            matrix = factors[0] @ factors[1] if model.mogrifier.rank else factors[0]
            if i % 2:
                x = 2 * sigmoid(h @ matrix) * x
            else:
                h = 2 * sigmoid(x @ matrix) * h
        return lstm(w, x, h, c, model.cap_input_gate)
    wx, uh = affine(w["input"], x), affine(w["recurrent"], h)
    if model.cell == "elman":
        return sigmoid(wx + uh), c
    if model.cell == "deep_rnn":
        (w1, w2), (u1, u3) = np.split(wx, 2), np.split(uh, 2)
        return sigmoid(affine(w["recurrent_deep"], sigmoid(w1 + u1)) + u3 + w2), c
    if model.cell == "gru":
        (wz, wr, wn), (uz, ur) = np.split(wx, 3), np.split(uh, 2)
        n = np.tanh(wn + affine(w["recurrent_candidate"], sigmoid(wr + ur) * h))
        return h + sigmoid(wz + uz) * (n - h), c
    assert model.cell == "nas"
    k = (wx + uh).reshape(8, -1)
    k[3] = wx.reshape(8, -1)[3] * uh.reshape(8, -1)[3]
    a, b = np.tanh(sigmoid(k[0]) * relu(k[1])), np.tanh(sigmoid(k[2]) + relu(k[3]))
    big_c, f = np.tanh(np.tanh(k[4]) * sigmoid(k[5])), sigmoid(np.tanh(k[6]) + sigmoid(k[7]))
    c = np.tanh(a + c) * b
    return np.tanh(c * np.tanh(big_c + f)), c


def recurrent(model, w, words):
    states = [(np.zeros(model.hidden_size),) * 2] * model.num_layers
    for x in words:
        for depth in range(model.num_layers):
            states[depth] = cell(model, w["layers"][depth], x, *states[depth])
            x = states[depth][0]
        x = sum(h for h, _ in states) if model.sum_layers else x
        yield relu(affine(w["combine"]["project"], x)) if model.readout == "relu" else x


def feed_forward(model, w, words):
    padded, options = np.pad(words, [(model.order - 2, 0), (0, 0)]), model.feed_forward
    f = {"tanh": np.tanh, "sigmoid": sigmoid, "relu": relu, "none": None}[options.activation]
    for t in range(len(words)):
        h = x = padded[t : t + model.order - 1].ravel()
        for depth in range(model.num_layers if f else 0):
            h = f(affine(w["layers"][depth], h))
        yield np.concatenate([h, x]) if f and options.direct else h


def transformer(model, w, x):
    return transformer_oracle.stack(model, w, x, causal=True)[0]


def log_probs(model, w, previous):
    """[position, word], for the ids that are read."""
    table, tied = w["embedder"]["embedding"], model.tie_embeddings != "none"
    scaled = model.decoder == "transformer" and model.transformer.positions != "learned"
    decoder = {"recurrent": recurrent, "feed_forward": feed_forward, "transformer": transformer}
    x = table[previous] * (np.sqrt(model.embed_size) if scaled else 1)
    h = np.array(list(decoder[model.decoder](model, w.get("decoder"), x)))
    if not tied:
        return log_softmax(affine(w["output"]["project"], h), axis=1)
    h = affine(w["output"]["adapter"], h) if "adapter" in w["output"] else h
    return log_softmax(h @ table.T + w["output"]["bias"], axis=1)
