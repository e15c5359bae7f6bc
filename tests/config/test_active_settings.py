"""`has_effect` against the model, the first weights and the update that are really built."""

import dataclasses
import functools
import logging
import re
from collections import Counter

import jax
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten
from jaxmt.config.settings import PATHS, SETTINGS
from jaxmt.data.batches import make_batch
from jaxmt.data.streams import Window
from jaxmt.models.vocabularies import learn
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of
from jaxmt.text.tokenizers.arrays import AudioReader, ImageReader
from jaxmt.text.word_trees import huffman_tree
from jaxmt.training.schedules import learning_rate
from jaxmt.training.step import first_state, make_step

SMALL = {"model.hidden_size": 8, "model.embed_size": 4, "train.batch_size": 2}
SMALL |= {"model.attention.radius": 1, "model.transformer.heads": 2, "data.reduction": 8}
TRANSFORMER = {"model.encoder": "transformer", "model.decoder": "transformer"}
LANGUAGE = {"model.encoder": "none", "train.window": 4}
FILES = {"data.format": "tsv", "data.corpus": "none", "data.image.height": 8}
BASES = {
    "luong": {},
    "local": {"model.attention.window": "local_p", "model.attention.score": "location"}
    | {"model.attention.order": "before", "model.cell": "gru", "train.schedule": "halving"},
    "bag": {"model.encoder": "bag", "model.attention.window": "none", "model.cell": "mogrifier"}
    | {"train.optimizer": "sgd", "model.init": "uniform", "train.schedule": "linear"},
    "transformer": TRANSFORMER | {"model.embedder": "char_cnn", "train.schedule": "plateau"},
    "parts": TRANSFORMER
    | {"model.transformer.positions": "buckets", "model.attention.window": "local_p"}
    | {"train.optimizer": "adafactor", "train.schedule": "cosine"},
    "speller": {"model.encoder": "convolutional", "model.speller": "same_path"},
    "speech": FILES | TRANSFORMER | {"data.source": "audio", "model.encoder": "pyramidal"},
    "image": FILES | TRANSFORMER | {"data.source": "image", "model.encoder": "grid"},
    "lm": LANGUAGE,
    "feed-forward": LANGUAGE | {"model.decoder": "feed_forward"},
    "relative": LANGUAGE
    | {"model.decoder": "transformer", "model.transformer.positions": "relative"},
}
# These act in the loop or on the data, or are about devices, so no traced program shows them.
ELSEWHERE = re.compile(
    r"seed|data\.|decode\.|sweep\.|slurm\.|tracker\.|"
    r"model\.(tree\.|characters\.(vocab|max)|.*\.context)|"
    r"train\.(unroll|cudnn|determ|shapes|epochs|steps|.*patience|eval|dev|best|check|keep|log|"
    r"prof|batch_|window)"
)
# On a CPU the other precisions are float32 too, and a warm-up of one step is none.
CHOSEN = {"train.precision": "bfloat16", "train.warmup_steps": 5}
COUNTS = Counter(the=2, cat=1, sat=1)


def other_value(key, config):
    """The first that goes with the other settings, or None."""
    old, setting = config[key], SETTINGS[key]
    if key in (*PATHS, "plugin", "model.pretrained") or isinstance(old, tuple):
        return None
    if key in CHOSEN:
        return CHOSEN[key]
    if isinstance(old, bool | str):
        values = [not old] if isinstance(old, bool) else [x for x in setting.choices if x != old]
    else:
        values = (
            [old * 2, old + 2, old + 1, old // 2] if isinstance(old, int) else [old / 2 or 0.25]
        )
        values = [x for x in values if x != old]
    # These stand for another choice, which may be the one in use. The last needs other data.
    for value in (x for x in reversed(values) if x not in ("auto", "same", "mult", "sentences")):
        try:
            return merge_and_check(config, {key: value})[key]
        except InputError:
            continue
    return None


def network_for(config):
    source, target = learn(config, [(COUNTS, COUNTS)] * 2)
    if config.data.source != "text":
        kind = AudioReader if config.data.source == "audio" else ImageReader
        source = kind(config.data.reduction, **config.data[config.data.source])
    if config.model.output == "hierarchical":
        target = target.with_tree(huffman_tree([1] * len(target)))
    return network_of(config, (source, target))


def views(config):
    """Of all that a config builds, the cheapest first. Each is worked out only if it is needed."""
    network = network_for(config)
    depths = tuple(side.depth for side in network.tokenizers)
    batch = make_batch([], [], 2, (4, 4), depths)
    if config.model.encoder == "none":
        rows = config.train.batch_size
        ids = make_batch([], [], rows, (4, 4), depths)
        batch = Window(ids.source, ids.previous, ids.row, np.ones(rows, bool))

    def traced(function, *arguments):
        closed = jax.make_jaxpr(function)(*arguments)
        live, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
        return re.sub(r"0x\w+", "", str(live)), [np.asarray(x).tolist() for x in closed.consts]

    def state():
        return jax.eval_shape(functools.partial(first_state, network), network.weight_shapes)

    counts, key = np.ones(len(network.tokenizers[1]), "f"), jax.random.key(0)
    return [
        lambda: jax.tree.map(np.shape, network.weight_shapes),
        lambda: [learning_rate(config.train, step, 10, step // 50) for step in range(1, 101)],
        lambda: traced(network.loss, network.weight_shapes, batch, key, network.first_carry()),
        lambda: traced(network.initial_weights, key, counts),
        lambda: traced(make_step(network, lambda x: x), state(), batch, 1, 1, 0.1),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", BASES)
def test_a_setting_has_an_effect_exactly_if_what_is_built_changes(name, monkeypatch):
    # So that it can be traced.
    monkeypatch.setattr("jaxmt.models.network.Program", lambda function, **_: function)
    config = merge_and_check(SMALL, BASES[name])
    settings, own = flatten(config), list(map(functools.cache, views(config)))
    others = {key: x for key in SETTINGS if (x := other_value(key, config)) is not None}
    assert len(others) > 120

    def differs(changes):
        theirs = views(merge_and_check(config, changes))
        return any(x() != y() for x, y in zip(own, theirs, strict=True))

    idle = {key: value for key, value in others.items() if not has_effect(key, settings)}
    if differs(idle):
        assert [key for key in idle if differs({key: idle[key]})] == [], "these do have an effect"
        pytest.fail("together they have an effect")

    # A setting that all the earlier models read has been tried often enough.
    earlier = [
        flatten(merge_and_check(SMALL, BASES[x])) for x in list(BASES)[: list(BASES).index(name)]
    ]
    read = [key for key in sorted(others.keys() - idle.keys()) if not ELSEWHERE.match(key)]
    read = [key for key in read if not (earlier and all(has_effect(key, x) for x in earlier))]
    assert read and [key for key in read if not differs({key: others[key]})] == []


def test_a_grid_crosses_the_cell_that_only_a_speech_encoder_has(caplog):
    transformer = {"model.decoder": "transformer"}
    grid = {"model.cell": ["lstm", "gru"], "model.attention.radius": [1, 2]}
    with caplog.at_level(logging.WARNING, "jaxmt"):
        plan, _ = make_plan("applications/speech:toy", transformer, None, "attention", grid)
    assert [row.name for row in plan.rows] == ["attention,cell=lstm", "attention,cell=gru"]
    assert "the grid's model.attention.radius" in caplog.text and "cell" not in caplog.text


def test_a_stored_row_keeps_its_name_though_its_grid_key_is_now_known_to_be_idle(tmp_path):
    grid, folder = {"train.decay_share": [0.2, 0.4]}, SweepFolder(tmp_path)
    plan, _ = make_plan({"train.schedule": "constant"}, {}, None, "*", grid, folder)
    (row,) = plan.rows
    rows = [
        dataclasses.replace(row, name=f"default,decay_share={x}", grid=own, config=row.config | own)
        for x in (0.2, 0.4)
        for own in [{"train.decay_share": x}]
    ]
    folder.write_plan(dataclasses.replace(plan, rows=rows))
    assert make_plan({"train.schedule": "constant"}, {}, None, "*", grid, folder)[0].rows == rows
