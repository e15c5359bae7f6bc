"""Refusing a model that is too large to train, before anything is built.

A rough figure from the settings alone lets ordinary runs through at once. Only the others have
their shapes worked out, which needs JAX.
"""

import itertools

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten, merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.config.settings import matching
from jaxmt.models import architecture
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.memory import MemoryLimit
from jaxmt.tasks import traits
from jaxmt.tasks.costs import BYTES_PER_FLOAT, KEPT_VECTORS, Cost, saved_floats, state_floats
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData

# Counts of layers. Each layer is built, traced and compiled on its own, however small it is.
_DEPTHS = matching("model.*_layers model.characters.highways model.grid.extra")
_WIDTHS = matching(
    "model.*hidden_size model.*embed_size model.encoder_size model.mogrifier.rank "
    "model.grid.filters model.transformer.head_size"
)
# Each of these is one side of a matrix whose other side is a width.
_TABLE_ROWS = matching(
    "model.*.slots model.convolution.width model.transformer.context model.transformer.memory "
    "model.transformer.feedforward_size"
)
MOST_LAYERS = 1000
BUILT_LAYERS = 100  # a deeper model's cost is extrapolated from shallow ones
MOST_WIDTH = 10**7  # a square matrix of this side has 400 TB
MOST_TABLE_ROWS = 10**11
MARGIN = 3  # the factor by which the rough figure may fall short
_TRY_ANYWAY = "set train.check_memory=False to try anyway"


def check_model_fits(config: Config, data: TrainingData, room: MemoryLimit, seeds: int = 1) -> None:
    """Refuse a model whose training would not fit in `room`, the available memory. `seeds` is the
    number of copies that are trained side by side."""
    if might_not_fit(config, data, room.size / seeds):
        cost, _ = estimate_cost(config, data)
        if refusal := memory_refusal(config, cost, room, seeds):
            raise InputError(refusal)


def might_not_fit(config: Config, data: TrainingData, available_bytes: float) -> bool:
    """Return True if a rough guess from the settings says that training might need more than
    `available_bytes`, so that the slower, exact check is needed. This builds no model."""
    if not (config.train.check_memory and traits.takes_updates(config)):
        return False
    return most_bytes(config, data) > available_bytes or bool(_absurd_size(config))


def most_bytes(config: Config, data: TrainingData) -> int:
    """Return an amount of memory that is sure to be enough for training. This builds no model."""
    return MARGIN * _rough_bytes(config, data)


def memory_refusal(config: Config, cost: Cost, room: MemoryLimit, seeds: int = 1) -> str | None:
    """Return an error message if a model with this cost cannot be trained in `room`, the available
    memory, and otherwise None. `seeds` is the number of copies that are trained side by side.

    The memory for weights, gradients and optimizer is known exactly. Only half of the estimate for
    the batch is counted, so that a run which might fit is tried.
    """
    train = config.train
    if not (train.check_memory and traits.takes_updates(config)):
        return None
    parameters = cost.parameters or 0
    trained = cost.trained_parameters or parameters
    state = BYTES_PER_FLOAT * state_floats(train, parameters, trained)
    devices = room.hosts * min(train.devices or room.devices, room.devices)
    batch = ((cost.memory_bytes or state) - state) / devices
    if train.optimizer.startswith(PLUGIN):
        train = merge(config, {"train.optimizer": "sgd"}).train  # it may keep no moments
        state = BYTES_PER_FLOAT * state_floats(train, parameters, trained)
    # A checkpoint is written from a second copy, in the host's memory.
    checkpoint = BYTES_PER_FLOAT * saved_floats(train, parameters, trained)
    saving = (seeds + 1) * checkpoint if room.is_host else 0

    needs = f"about {_gigabytes(max(seeds * (state + batch), saving))}"
    needs += f" for {parameters:,} parameters" + (f" at each of {seeds} seeds" if seeds > 1 else "")
    if problem := _absurd_size(config):
        return f"{problem}{f' ({needs})' if parameters else ''}; lower it, or {_TRY_ANYWAY}"
    if max(seeds * (state + batch / 2), saving) <= room.size:
        return None
    remedy = "Make the model smaller"
    if max(seeds * state, saving) < room.size:
        remedy = "Raise train.accumulate, make the batch or the model smaller"
    available = f"{room.description} {_gigabytes(room.size)}"
    return f"training needs {needs}, and {available}. {remedy}, or {_TRY_ANYWAY}"


def estimate_cost(config: Config, data: TrainingData | None) -> tuple[Cost, int]:
    """Return the cost of one update and the number of updates in an epoch, quickly for any size.

    A very deep model is not built. Its cost is extrapolated from shallow ones, since each further
    layer adds the same. `data` is None for a corpus that has not been downloaded.
    """
    if _absurd_widths(config):
        return Cost(), 0  # JAX cannot even describe such arrays
    if not (deep_keys := _settings_above(config, _DEPTHS, BUILT_LAYERS)):
        return task_of(config).model.cost(data)
    # Equal depths stay equal and unequal ones unequal, since model.bridge=auto depends on that.
    taken = {config[key] for key in _DEPTHS}
    free = (depth for depth in itertools.count(2, 2) if not {depth, depth + 1} & taken)
    shallow_depths = dict(zip({config[key] for key in deep_keys}, free, strict=False))

    def shallow_cost(deepened: int | None) -> tuple[Cost, int]:
        """Return the cost of the shallow model, with one more layer in each stack whose real depth
        is `deepened`."""
        depths = {key: shallow_depths[config[key]] + (config[key] == deepened) for key in deep_keys}
        return task_of(merge(config, depths)).model.cost(data)

    base, per_epoch = shallow_cost(None)
    totals = base._asdict()
    for depth, shallow_depth in shallow_depths.items():
        deeper, _ = shallow_cost(depth)
        for figure in filter(totals.get, Cost._fields):  # an unknown figure stays unknown
            per_layer = getattr(deeper, figure) - getattr(base, figure)
            totals[figure] += (depth - shallow_depth) * per_layer
    return Cost(**totals), per_epoch


def _absurd_size(config: Config) -> str | None:
    """Return a description of a setting that is too large for any machine, or None."""
    if keys := _settings_above(config, _DEPTHS, MOST_LAYERS):
        return f"{keys[0]}={config[keys[0]]} is over {MOST_LAYERS:,}, and would compile for hours"
    if keys := _absurd_widths(config):
        return f"{keys[0]}={config[keys[0]]} needs terabytes of memory"
    train = config.train
    if train.accumulate > max(train.batch_tokens or train.batch_size, 1000):
        return f"train.accumulate={train.accumulate} cuts a batch into far more parts than rows"
    return None


def _absurd_widths(config: Config) -> list[str]:
    """Return the keys of the settings that would make a single matrix terabytes large."""
    too_wide = _settings_above(config, _WIDTHS, MOST_WIDTH)
    return too_wide + _settings_above(config, _TABLE_ROWS, MOST_TABLE_ROWS)


def _settings_above(config: Config, keys: tuple[str, ...], limit: int) -> list[str]:
    """Return those of `keys` whose settings are above the limit and have an effect."""
    return [key for key in keys if config[key] > limit and has_effect(key, flatten(config))]


def _rough_bytes(config: Config, data: TrainingData) -> int:
    """Return a generous guess at the memory that training needs, from the settings alone. Every
    layer counts as an LSTM of the model's greatest width."""
    model, train, transformer = config.model, config.train, config.model.transformer
    width = max(config[key] for key in _WIDTHS)
    words = 10**9
    if config.data.vocab_size:
        words = max(config.data.vocab_size, config.data.target_vocab_size)
    if not model.pretrained:
        words = min(words, sum(side.types for side in data.sides))
    layers = model.num_layers + architecture.encoder_layers(model)
    if model.embedder != "words" or model.speller != "none":
        layers += model.characters.num_layers + model.characters.highways
    if model.encoder == "grid":
        layers += model.grid.extra
    rows_per_layer = max(8, 2 * model.convolution.width) * width
    rows_per_layer += (
        3 * transformer.feedforward_size + 8 * transformer.heads * transformer.head_size
    )
    rows = layers * rows_per_layer + 3 * words + sum(config[key] for key in _TABLE_ROWS)
    parameters = rows * width

    floats_per_token = KEPT_VECTORS * width  # in each layer
    if traits.has_source(config):
        length = config.data.max_length * (1 if config.data.units == "words" else 5)
        length = 1000 if traits.sources_are_files(config) else length
        tokens = train.batch_tokens or train.batch_size * length
    else:
        tokens = train.batch_size * train.window
        if model.decoder == "transformer":
            floats_per_token += transformer.heads * (train.window + transformer.memory)
    activations = tokens * layers * floats_per_token // min(train.accumulate, train.batch_size)
    return BYTES_PER_FLOAT * (state_floats(train, parameters, parameters) + activations)


def _gigabytes(size: float) -> str:
    """Return a number of bytes as text, in GB."""
    decimals = 0 if size >= 1e11 else 1
    return f"{size / 1e9:,.{decimals}f} GB"
