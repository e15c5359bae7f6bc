"""The settings for sources that are not sentences, and targets that are not translations."""

from jaxmt.config.schema import Config
from jaxmt.config.settings import changed
from jaxmt.data.corpora.names import SOURCES
from jaxmt.models.architecture import shares_inputs
from jaxmt.text.lines import MAX_WORDS

# These need a source of words, to be copied or aligned with the target's.
_COPYING = ("data.annotation", "decode.dictionary", "decode.learn_dictionary", "decode.replace_unk")
# These make other ids than one for each word of the text.
_SPELLING = ("data.units", "data.annotation", "model.speller", "model.embedder")


def conflict(config: Config) -> str | None:
    if config.decode.metric == "brackets" and config.data.target != "tree":
        return "decode.metric=brackets needs data.target=tree"
    return _of_source(config) or _of_output(config) or _of_parts(config)


def _of_source(config: Config) -> str | None:
    data, encoder = config.data, config.model.encoder
    own = SOURCES.get(data.corpus, "text")
    if not data.train and data.corpus != "none" and own != data.source:
        return f"data.corpus={data.corpus} needs data.source={own}"
    if data.format == "im2latex" and data.source != "image":
        return "data.format=im2latex needs data.source=image"
    if data.source != "text" and data.format not in ("tsv", "im2latex"):
        return f"data.source={data.source} needs a list of paths and targets: data.format=tsv"
    if encoder == "pyramidal" and data.source != "audio":
        return "model.encoder=pyramidal needs data.source=audio"
    if encoder == "grid" and data.source not in ("image", "features"):
        return "model.encoder=grid needs data.source=image or features"
    if data.reduction.bit_count() != 1:
        return f"data.reduction must be a power of two, not {data.reduction}"
    if data.source == "image" and data.image.height % data.reduction:
        return f"data.image.height must be a multiple of data.reduction ({data.reduction})"
    cells = data.image.height // data.reduction * -(-data.image.max_width // data.reduction)
    if data.source == "image" and cells > MAX_WORDS:
        return (
            f"an image could make {cells:,} positions, and the limit is {MAX_WORDS:,}: lower "
            "data.image.height or data.image.max_width, or raise data.reduction"
        )
    return None


def _of_output(config: Config) -> str | None:
    model = config.model
    if model.output == "pointer" and model.attention.window == "none":
        return "model.output=pointer is the attention, so it needs a window"
    if model.output == "pointer" and config.train.label_smoothing:
        return "model.output=pointer has no label smoothing: set train.label_smoothing=0"
    if model.hops > 1 and model.output != "class":
        return "model.hops is for model.output=class"
    if model.hops > config.decode.max_length_extra:
        return "decode.max_length_extra must be at least model.hops"
    halves = model.encoder in ("pyramidal", "comparing")
    halves |= model.encoder == "grid" and model.grid.read_rows
    if halves and (model.encoder_size or model.hidden_size) % 2:
        return f"model.encoder={model.encoder} has two halves, so it needs an even size"
    return None


def _of_parts(config: Config) -> str | None:
    """Each of these choices rules out any change to the settings beside it."""
    own_source = "model.embedder", *_COPYING
    excluded = {
        **{("data.source", kind): own_source for kind in ("audio", "image", "features")},
        ("data.target", "tree"): ("data.tokenize", "data.units", "model.speller", *_COPYING),
        ("model.output", "class"): ("data.target", "model.speller", *_COPYING),
        ("model.output", "pointer"): ("data.source", "data.target", *_SPELLING),
        ("model.embedder", "sentences"): ("data.units", *_COPYING),
        ("model.encoder", "comparing"): ("data.source", "data.units", "model.embedder"),
    }
    for (key, value), others in excluded.items():
        clashes = changed(config, others)
        if shares_inputs(config.model.tie_embeddings) and value != "pointer":
            clashes.append("model.tie_embeddings")
        if config[key] == value and clashes:
            return f"{key}={value} does not go with {clashes[0]}={config[clashes[0]]}"
    return None
