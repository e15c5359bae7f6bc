"""Refusing a model that is too large to train, before anything is built.

A rough figure from the settings alone lets ordinary runs through at once. Only the others have
their shapes worked out, which takes JAX.
"""

import itertools
from typing import Any

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten, merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.config.settings import matching
from jaxmt.models import architecture
from jaxmt.models.costs import BYTES, KEPT_VECTORS, Cost, saved_floats, state_floats
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.memory import Room
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData

# Each of these layers is built, traced and compiled on its own, however small it is.
DEPTHS = matching("model.*_layers model.characters.highways model.grid.extra")
MOST_LAYERS = 1000
BUILT_LAYERS = 100  # a deeper model's cost is worked out from shallow ones
MOST_WIDTH = 10**7  # a square matrix of this side has 400 TB
MOST_SLOTS = 10**11
MARGIN = 3  # by which the rough figure may fall short
_WIDTHS = matching(
    "model.*hidden_size model.*embed_size model.encoder_size model.mogrifier.rank "
    "model.grid.filters model.transformer.head_size"
)
_SLOTS = matching(
    "model.*.slots model.convolution.width model.transformer.context model.transformer.memory "
    "model.transformer.feedforward_size"
)
_INSIST = "set train.check_memory=False to try anyway"


def check(config: Config, data: TrainingData, room: Room, seeds: int = 1) -> None:
    """For one run, or for that many seeds under `vmap`."""
    if is_doubtful(config, data, room.size / seeds) and (
        reason := refusal(config, cost(config, data)[0], room, seeds)
    ):
        raise InputError(reason)


def is_doubtful(config: Config, data: TrainingData, size: float) -> bool:
    """Whether it might be refused with that many bytes."""
    if not (config.train.check_memory and task_of(config).takes_updates):
        return False
    return MARGIN * _rough_bytes(config, data) > size or bool(_excess(config))


def refusal(config: Config, estimate: Cost, room: Room, seeds: int = 1) -> str | None:
    """The weights' share of an estimate is certain. Only half of the rest is counted, so that a
    run which might fit is tried."""
    train = config.train
    if not (train.check_memory and task_of(config).takes_updates):
        return None
    parameters = estimate.parameters or 0
    sizes = parameters, estimate.trained_parameters or parameters
    state = BYTES * state_floats(train, *sizes)
    batch = (estimate.memory_bytes or state) - state
    batch /= room.hosts * min(train.devices or room.devices, room.devices)
    if train.optimizer.startswith(PLUGIN):
        train = merge(config, {"train.optimizer": "sgd"}).train  # it may keep no moments
        state = BYTES * state_floats(train, *sizes)
    # A checkpoint is written from a second copy, in the host's memory.
    saving = (seeds + 1) * BYTES * saved_floats(train, *sizes) if room.is_host else 0
    needs = f"about {_gigabytes(max(seeds * (state + batch), saving))}"
    needs += f" for {parameters:,} parameters" + (f" at each of {seeds} seeds" if seeds > 1 else "")
    if excess := _excess(config):
        return f"{excess}{f' ({needs})' if parameters else ''}; lower it, or {_INSIST}"
    if max(seeds * (state + batch / 2), saving) <= room.size:
        return None
    remedy = "Make the model smaller"
    if max(seeds * state, saving) < room.size:
        remedy = "Raise train.accumulate, make the batch or the model smaller"
    has = f"{room.owner} {_gigabytes(room.size)}"
    return f"training needs {needs}, and {has}. {remedy}, or {_INSIST}"


def cost(config: Config, data: TrainingData | None) -> tuple[Cost, int]:
    """As the task's, and as quick for any size. Each further layer adds the same."""
    if _beyond(config, _WIDTHS, MOST_WIDTH) or _beyond(config, _SLOTS, MOST_SLOTS):
        return Cost(), 0  # JAX cannot even describe such arrays
    if not (deep := _beyond(config, DEPTHS, BUILT_LAYERS)):
        return task_of(config).cost(data)
    # Depths that are equal stay so, and others stay unequal, since the bridge depends on that.
    taken = {config[key] for key in DEPTHS}
    free = (x for x in itertools.count(2, 2) if not {x, x + 1} & taken)
    shallow = dict(zip({config[key] for key in deep}, free, strict=False))

    def with_one_more(depth: int | None) -> tuple[Cost, int]:
        depths = {key: shallow[config[key]] + (config[key] == depth) for key in deep}
        return task_of(merge(config, depths)).cost(data)

    base, per_epoch = with_one_more(None)
    totals: list[Any] = list(base)
    for depth, built in shallow.items():
        each = zip(totals, base, with_one_more(depth)[0], strict=True)
        totals = [total and total + (depth - built) * (more - x) for total, x, more in each]
    return Cost(*totals), per_epoch


def _excess(config: Config) -> str | None:
    """What is too much for any machine."""
    for key in _beyond(config, DEPTHS, MOST_LAYERS):
        return f"{key}={config[key]} is over {MOST_LAYERS:,}, and would compile for hours"
    for key in *_beyond(config, _WIDTHS, MOST_WIDTH), *_beyond(config, _SLOTS, MOST_SLOTS):
        return f"{key}={config[key]} needs terabytes of memory"
    train = config.train
    if train.accumulate > max(train.batch_tokens or train.batch_size, 1000):
        return f"train.accumulate={train.accumulate} cuts a batch into far more parts than rows"
    return None


def _beyond(config: Config, keys: tuple[str, ...], most: int) -> list[str]:
    return [key for key in keys if config[key] > most and has_effect(key, flatten(config))]


def _rough_bytes(config: Config, data: TrainingData) -> int:
    """As if every layer were an LSTM of the greatest width."""
    model, train, own = config.model, config.train, config.model.transformer
    width, words = max(config[key] for key in _WIDTHS), config.data.vocab_size
    words = max(words, config.data.target_vocab_size) if words else 10**9
    if not model.pretrained:
        words = min(words, sum(side.types for side in data.sides))
    layers = model.num_layers + architecture.encoder_layers(model)
    if model.embedder != "words" or model.speller != "none":
        layers += model.characters.num_layers + model.characters.highways
    layers += model.grid.extra * (model.encoder == "grid")
    across = max(8, 2 * model.convolution.width) * width + 3 * own.feedforward_size
    across += 8 * own.heads * own.head_size
    rows = layers * across + 3 * words + sum(config[key] for key in _SLOTS)

    length = config.data.max_length * (1 if config.data.units == "words" else 5)
    length = length if config.data.source == "text" else 1000
    tokens, kept = train.batch_tokens or train.batch_size * length, KEPT_VECTORS * width
    if "source" not in task_of(config).sides:
        tokens = train.batch_size * train.window
        kept += own.heads * (train.window + own.memory) * (model.decoder == "transformer")
    vectors = tokens * layers * kept // min(train.accumulate, train.batch_size)
    return BYTES * (state_floats(train, rows * width, rows * width) + vectors)


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e11 else 1}f} GB"
