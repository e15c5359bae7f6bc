"""Refusing settings that do not suit the config's task.

Each function raises an `InputError` at the first problem that it finds. `settings_checks.py` has
the checks that apply to every task.
"""

from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, ModelConfig, TaskKind
from jaxmt.config.settings import changed, listed, matching
from jaxmt.data.corpora.names import SOURCES
from jaxmt.metrics.translation import LABELS
from jaxmt.models import architecture
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits
from jaxmt.text.lines import MAX_WORDS

# With any of these, the training pairs are not line for line those of one corpus.
SELECTION_SETTINGS = matching("data.holdout data.mix data.tags data.drop_* data.max_ratio")


def check_task_settings(config: Config) -> None:
    """Refuse settings that the config's task cannot use, or would silently ignore."""
    if config.data.only_pair not in ("", *listed(config.data.pairs)):
        raise InputError(f"data.only_pair={config.data.only_pair} is not among data.pairs")
    if config.data.pairs:
        _check_language_pairs(config)
    if traits.is_plugin_task(config):
        _check_plugin_task(config)
    elif not traits.has_source(config):
        _check_language_model(config)
    else:
        # The applications' checks apply to every encoder-decoder, since a setting such as
        # data.format=im2latex does not by itself make the task an application.
        _check_source(config)
        _check_output(config)
        _check_exclusions(config)
        _check_encoder_decoder(config)


def _stated(config: Config, key: str) -> str:
    """Return a setting as KEY=VALUE, for a message."""
    return f"{key}={config[key]}"


def _uses_monolingual_corpus(config: Config) -> bool:
    """Return True if the training data is a built-in corpus that suits only a language model."""
    return config.data.corpus in ("ptb", "agreement") and not config.data.train


# Multilingual models

_SETTINGS_OF_ONE_PAIR = matching(
    "data.mix data.weights data.tags data.source_prefix data.test_longer data.links data.source "
    "data.target data.annotation model.embedder decode.dictionary decode.learn_dictionary"
)


def _check_language_pairs(config: Config) -> None:
    """Refuse data.pairs with a repeated pair, or with a setting that is for one language pair."""
    pairs = listed(config.data.pairs)
    if len({pair.lower() for pair in pairs}) < len(pairs):
        raise InputError(f"data.pairs={config.data.pairs} has a language pair twice")
    if same := [pair for pair in pairs if len(set(pair.split("-"))) == 1]:
        raise InputError(f"data.pairs needs two different languages in each pair, not {same[0]}")
    if config.task_kind is not TaskKind.TRANSLATION:
        raise InputError("data.pairs is for translation; leave it empty for any other task")
    if clashes := changed(config, _SETTINGS_OF_ONE_PAIR):
        raise InputError(
            f"data.pairs does not go with {_stated(config, clashes[0])}; change one of them"
        )


# Encoder-decoders: translation and the applications

_LANGUAGE_MODEL_SETTINGS = matching(
    "data.detokenize model.input_dropout model.state_dropout model.embedding_dropout "
    "model.weight_dropout model.weight_noise model.variational model.sum_layers decode.probe"
)
_LANGUAGE_MODEL_VALUES = {
    "model.transformer.positions": ("relative",),
    "model.decoder": ("counts", "feed_forward"),
}
# With any of these, a source is more than the ids of its words or subwords.
_RICH_SOURCE_SETTINGS = "data.source", "data.annotation", "model.embedder"
_SETTINGS_FIXED_BY_PRETRAINED_VOCABULARY = _RICH_SOURCE_SETTINGS + matching(
    "data.units data.case data.target model.speller model.output decode.dictionary "
    "decode.learn_dictionary"
)


def _check_encoder_decoder(config: Config) -> None:
    """Refuse a language model's settings, and parts of an encoder-decoder that do not fit."""
    model = config.model
    ignored = changed(config, _LANGUAGE_MODEL_SETTINGS)
    ignored += [key for key, values in _LANGUAGE_MODEL_VALUES.items() if config[key] in values]
    ignored += ["data.corpus"] if _uses_monolingual_corpus(config) else []
    if ignored:
        raise InputError(
            f"{_stated(config, ignored[0])} is for a language model, which has model.encoder=none"
        )
    if model.pretrained:
        if {model.encoder, model.decoder} != {"transformer"}:
            raise InputError(
                "model.pretrained needs model.decoder=transformer, and model.encoder=transformer "
                "or, for a language model, none; --config=pretrained has these"
            )
        _check_pretrained_vocabulary(config, _SETTINGS_FIXED_BY_PRETRAINED_VOCABULARY)
    if config.data.source_prefix:
        _check_source_prefix(config)
    if config.decode.no_repeat_ngram and config.data.annotation == "posall":
        raise InputError(
            "decode.no_repeat_ngram would count the alignment token that data.annotation=posall "
            "puts after each word as a word too; set decode.no_repeat_ngram=0"
        )
    if model.decoder == "recurrent":
        _check_recurrent_decoder(model)
    else:
        _check_built_in_attention(model)


def _check_pretrained_vocabulary(config: Config, fixed_keys: tuple[str, ...]) -> None:
    """Refuse a change to any of `fixed_keys`, which the pretrained model's vocabulary decides."""
    if keys := changed(config, fixed_keys):
        raise InputError(
            f"model.pretrained brings its vocabulary, so {keys[0]} cannot change; leave that "
            "setting at its default"
        )


def _check_source_prefix(config: Config) -> None:
    """Refuse data.source_prefix for a model whose source is not a plain sequence of tokens."""
    clashes = changed(config, _RICH_SOURCE_SETTINGS)
    clashes += ["model.output"] if config.model.output == "pointer" else []
    clashes += ["model.encoder"] if config.model.encoder in ("memory", "comparing") else []
    if clashes:
        raise InputError(
            f"data.source_prefix does not go with {_stated(config, clashes[0])}; remove the prefix"
        )


def _check_built_in_attention(model: ModelConfig) -> None:
    """Refuse attention settings that a Transformer decoder or a plugin decoder cannot follow."""
    window, score = model.attention.window, model.attention.score
    if model.decoder.startswith(PLUGIN):
        if window not in ("global", "none") or score != "general":
            raise InputError(
                "a plugin decoder has its own attention: set model.attention.window to global or "
                "none, and leave model.attention.score at its default"
            )
    elif window == "none" or not (score == "general" or score.startswith(PLUGIN)):
        raise InputError(
            "a Transformer decoder has its own multi-head attention, so it needs a "
            "model.attention.window, and model.attention.score=general or a plugin"
        )


def _check_recurrent_decoder(model: ModelConfig) -> None:
    """Refuse attention or model.bridge settings that cannot connect a recurrent decoder to the
    encoder."""
    attends, memory_size = model.attention.window != "none", architecture.memory_size(model)
    if attends and model.summary != "first_state":
        raise InputError(
            f"model.summary={model.summary} takes attention's place: set "
            "model.attention.window=none"
        )
    if attends and model.attention.score == "dot" and memory_size != model.hidden_size:
        raise InputError(
            f"model.attention.score=dot needs states of one size, but the encoder's have "
            f"{memory_size} units and the decoder's {model.hidden_size}; the general score maps "
            "between two sizes"
        )
    if model.bridge == "copy" and not architecture.encoder_matches_decoder(model):
        raise InputError(
            "model.bridge=copy needs a recurrent encoder with the decoder's cell, size and number "
            "of layers; model.bridge=tanh suits any encoder"
        )
    if model.bridge == "backward" and not (model.encoder == "recurrent" and model.bidirectional):
        raise InputError("model.bridge=backward needs a bidirectional recurrent encoder")
    if model.bridge == "zeros" and architecture.context_mode(model) == "none":
        raise InputError(
            "with model.bridge=zeros and no attention, the decoder would never see the source; "
            "choose another bridge, or a model.attention.window"
        )


def _check_source(config: Config) -> None:
    """Refuse a corpus, a file format, an encoder or a size that does not suit data.source."""
    data, encoder = config.data, config.model.encoder
    corpus_source = SOURCES.get(data.corpus, "text")
    if not data.train and data.corpus != "none" and corpus_source != data.source:
        raise InputError(f"data.corpus={data.corpus} needs data.source={corpus_source}")
    if data.format == "im2latex" and data.source != "image":
        raise InputError("data.format=im2latex needs data.source=image")
    if data.source != "text" and data.format not in ("tsv", "im2latex"):
        raise InputError(
            f"data.source={data.source} needs a list of paths and targets: set data.format=tsv"
        )
    if encoder == "pyramidal" and data.source != "audio":
        raise InputError("model.encoder=pyramidal needs data.source=audio")
    if encoder == "grid" and data.source not in ("image", "features"):
        raise InputError("model.encoder=grid needs data.source=image or features")
    if data.reduction.bit_count() != 1:
        raise InputError(f"data.reduction must be a power of two, not {data.reduction}")
    if data.source != "image":
        return
    if data.image.height % data.reduction:
        raise InputError(
            f"data.image.height must be a multiple of data.reduction ({data.reduction})"
        )
    rows, columns = data.image.height // data.reduction, -(-data.image.max_width // data.reduction)
    if rows * columns > MAX_WORDS:
        raise InputError(
            f"an image could make {rows * columns:,} positions, and the limit is {MAX_WORDS:,}: "
            "lower data.image.height or data.image.max_width, or raise data.reduction"
        )


def _check_output(config: Config) -> None:
    """Refuse settings that do not suit an application's metric, output layer or encoder."""
    model = config.model
    if config.decode.metric == "brackets" and config.data.target != "tree":
        raise InputError("decode.metric=brackets needs data.target=tree")
    if model.output == "pointer" and model.attention.window == "none":
        raise InputError(
            "model.output=pointer predicts with the attention weights, so it needs a window: set "
            "model.attention.window=global"
        )
    if model.output == "pointer" and config.train.label_smoothing:
        raise InputError("model.output=pointer has no label smoothing: set train.label_smoothing=0")
    if model.hops > 1 and model.output != "class":
        raise InputError("model.hops is for model.output=class; otherwise leave it at 1")
    if model.hops > config.decode.max_length_extra:
        raise InputError("decode.max_length_extra must be at least model.hops")
    reads_rows = model.encoder == "grid" and model.grid.read_rows
    has_two_halves = reads_rows or model.encoder in ("pyramidal", "comparing")
    if has_two_halves and architecture.encoder_size(model) % 2:
        raise InputError(
            f"model.encoder={model.encoder} joins two halves into each state, so it needs an even "
            "size: change model.encoder_size or model.hidden_size"
        )


# These need a source of words, to copy or to align with the target's words.
_COPYING = "data.annotation", "decode.dictionary", "decode.learn_dictionary", "decode.replace_unk"
# With these, the model's ids are no longer one for each word of the text.
_SPELLING = "data.units", "data.annotation", "model.speller", "model.embedder"
# Each of these choices requires the settings beside it to stay at their defaults.
_EXCLUSIONS = {
    ("data.source", "audio"): ("model.embedder", *_COPYING),
    ("data.source", "image"): ("model.embedder", *_COPYING),
    ("data.source", "features"): ("model.embedder", *_COPYING),
    ("data.target", "tree"): ("data.tokenize", "data.units", "model.speller", *_COPYING),
    ("model.output", "class"): ("data.target", "model.speller", *_COPYING),
    ("model.output", "pointer"): ("data.source", "data.target", *_SPELLING),
    ("model.embedder", "sentences"): ("data.units", *_COPYING),
    ("model.encoder", "comparing"): ("data.source", "data.units", "model.embedder"),
}


def _check_exclusions(config: Config) -> None:
    """Refuse the combinations in `_EXCLUSIONS`, such as data.source=audio with
    decode.replace_unk."""
    for (key, value), excluded in _EXCLUSIONS.items():
        if config[key] != value:
            continue
        clashes = changed(config, excluded)
        if architecture.shares_inputs(config.model.tie_embeddings) and value != "pointer":
            clashes.append("model.tie_embeddings")
        if clashes:
            raise InputError(
                f"{key}={value} does not go with {_stated(config, clashes[0])}; change one of them"
            )


# Language models

_SETTINGS_THAT_NEED_AN_ENCODER = "data.source", "data.target", "data.format", "decode.metric"
_TRANSLATION_SETTINGS = SELECTION_SETTINGS + matching(
    "data.columns data.delimiter data.skip_* data.weights data.source_prefix data.test_longer "
    "data.bpe_dropout data.sampling_alpha decode.scores data.annotation model.speller "
    "model.tree.vectors_from train.batch_tokens train.best_metric decode.dictionary "
    "decode.learn_dictionary"
)


def _check_language_model(config: Config) -> None:
    """Refuse the settings of an encoder-decoder, which a language model would ignore."""
    data, model = config.data, config.model
    keys = changed(config, _SETTINGS_THAT_NEED_AN_ENCODER)
    keys += ["model.output"] if model.output in ("class", "pointer") else []
    keys += ["model.embedder"] if model.embedder == "sentences" else []
    if keys:
        raise InputError(
            f"{_stated(config, keys[0])} needs an encoder, and model.encoder=none makes a language "
            "model"
        )
    if keys := changed(config, _TRANSLATION_SETTINGS):
        raise InputError(
            f"{keys[0]} is for translation, and model.encoder=none makes a language model"
        )
    if config.train.pair_weights != "equal":
        raise InputError(
            "a language model reads its text as one stream, so it has no train.pair_weights; "
            "train.objective can weight its tokens"
        )
    has_target_settings = data.target_vocab_size or data.target_codes
    if architecture.shares_inputs(model.tie_embeddings) or has_target_settings:
        raise InputError(
            "a language model has one vocabulary: use model.tie_embeddings=target, "
            "data.vocab_size and data.source_codes"
        )
    if traits.is_ngram_model(config):
        _check_ngram_model(config)
    else:
        _check_neural_language_model(config)


def _check_ngram_model(config: Config) -> None:
    """Refuse an n-gram model that is to start from trained weights, or whose smoothing needs a dev
    set that it lacks."""
    if config.model.pretrained or config.train.init_from:
        raise InputError(
            "model.decoder=counts has no weights to start from: remove model.pretrained and "
            "train.init_from"
        )
    has_dev = config.train.evaluate and (config.data.dev or not config.data.train)
    if config.model.smoothing == "interpolation" and not has_dev:
        raise InputError(
            "model.smoothing=interpolation is fitted on dev data: set data.dev and train.evaluate"
        )


def _check_neural_language_model(config: Config) -> None:
    """Refuse a neural language model whose parts do not fit together, or whose train.window or
    decode.stride is longer than its context."""
    model = config.model
    if model.tie_embeddings != "none" and model.embedder != "words":
        raise InputError(
            f"model.embedder={model.embedder} has no table of word vectors to tie: set "
            "model.tie_embeddings=none"
        )
    if model.decoder == "feed_forward" and model.order < 2:
        raise InputError("model.decoder=feed_forward needs a model.order of 2 or more")
    if model.pretrained:
        if model.decoder != "transformer":
            raise InputError("model.pretrained needs model.decoder=transformer")
        fixed_keys = "data.units", "data.case", "model.embedder", "model.output"
        _check_pretrained_vocabulary(config, fixed_keys)
        if not model.transformer.context:  # the pretrained model's context has yet to be read
            return
    elif config.data.detokenize != "none":
        raise InputError("data.detokenize is for model.pretrained; otherwise leave it at none")
    context = traits.context_length(config)
    if 0 < context < config.train.window:
        raise InputError(f"train.window must be at most model.transformer.context ({context})")
    if 0 < context < config.decode.stride:
        raise InputError(f"decode.stride must be at most the model's context ({context})")


# Plugin tasks

# These would change the ids that the user's model is given, or would silently do nothing.
_SETTINGS_REFUSED_FOR_PLUGINS = matching(
    "data.source data.target data.tokenize data.annotation model.output model.speller "
    "model.tie_embeddings model.pretrained decode.dictionary decode.learn_dictionary "
    "data.units model.*_dropout model.weight_noise model.variational train.label_smoothing "
    "decode.scores data.source_prefix"
)


def _check_plugin_task(config: Config) -> None:
    """Refuse settings that the user's own task cannot follow. This runs none of the user's code."""
    refused = changed(config, _SETTINGS_REFUSED_FOR_PLUGINS)
    if config.model.encoder in ("none", "pyramidal", "grid", "memory", "comparing"):
        refused.append("model.encoder")
    if config.model.embedder == "sentences":
        refused.append("model.embedder")
    if _uses_monolingual_corpus(config):
        refused.append("data.corpus")
    if refused:
        raise InputError(
            f"task={config.task} does not go with {_stated(config, refused[0])}; change one of them"
        )
    if config.decode.metric == "bleu" or config.train.best_metric in LABELS:
        raise InputError(
            f"task={config.task} has no BLEU or other translation score: set decode.metric, and "
            "set train.best_metric to score or perplexity"
        )
