"""The PyTorch models compute the same as jaxmt's, so comparisons with them are meaningful."""

import jax
import numpy as np
import pytest

from experiments.benchmark.torch_weights import lstm_layer
from jaxmt.config.config_files import load_experiment
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import BOS, EOS, PAD
from tests.experiments.peer import has_torch
from tests.nn import oracle
from tests.nn.models import SOURCES, TARGETS, build

pytestmark = pytest.mark.skipif(not has_torch(), reason="needs PyTorch: pip install torch")


@pytest.mark.parametrize(("reverse", "scale"), [(False, True), (True, False)])
def test_the_translation_peer_has_the_oracles_loss(reverse, scale):
    import torch

    from experiments.benchmark.pytorch_model import Model

    task, weights = build({"reverse_source": reverse, "attention.scale": scale})
    decoder, output = weights["decoder"], weights["output"]["project"]
    arrays = {
        "source.weight": weights["source_embedder"]["embedding"],
        "target.weight": weights["target_embedder"]["embedding"],
        "keys.weight": decoder["attention"]["score"]["project"]["kernel"].T,
        "combine.weight": decoder["combine"]["kernel"].T,
        "output.weight": output["kernel"].T,
        "output.bias": output["bias"],
    }
    for depth, layer in decoder["layers"].items():
        feed_kernels = [decoder["feed"]["kernel"]] * (depth == 0)
        arrays |= lstm_layer(f"decoder.{{}}_l{depth}", layer, *feed_kernels)
        arrays |= lstm_layer(f"encoder.{{}}_l{depth}", weights["encoder"]["layers"][depth][0])
    model = Model(task.config.model.to_dict(), 10, 10).eval()
    model.load_state_dict(jax.tree.map(torch.tensor, arrays))

    def padded(sentences):
        return torch.tensor([ids + [PAD] * (10 - len(ids)) for ids in sentences])

    sources, targets = zip(
        *sorted(zip(SOURCES, TARGETS, strict=True), key=lambda x: -len(x[0])), strict=True
    )
    read = padded([ids[::-1] if reverse else ids for ids in sources])[:, :9]
    loss = model(read, list(map(len, sources)), padded([[BOS, *ids, EOS] for ids in targets]))
    expected = 0
    for source, target in zip(sources, targets, strict=True):
        log_probs = oracle.run(weights, task.config.model, source, [BOS, *target])[0]
        expected -= np.array(log_probs)[range(len(target) + 1), [*target, EOS]].sum()
    assert loss.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_zarembas_update_is_pytorchs():
    from experiments.zaremba import compare

    small = {"data.corpus": "agreement", "model.hidden_size": 12, "model.embed_size": 12}
    small |= {"model.dropout": 0.65, "model.output_dropout": 0.65, "train.clip_norm": 1}
    figures = compare(merge_and_check(load_experiment("lm:zaremba").config, small), 4, 2, print)
    assert min(figures["jaxmt"]["gradient_norm"]) > 1  # so every update is clipped
    assert figures["jaxmt"]["loss"] == pytest.approx(figures["pytorch"]["loss"], abs=1e-3)
    assert [check["step"] for check in figures["checks"]] == [1, 2, 4]
    assert max(check["update_error"] for check in figures["checks"]) < 1e-4
