"""Refusing settings that are valid one by one, but do not go together.

These checks read no data and no run. Each function raises an `InputError` at the first problem that
it finds. `task_checks.py` has the checks that depend on the task.
"""

from jaxmt.config.merging import Settings, merge
from jaxmt.config.parts import ENDING, PLUGIN
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.config.settings import changed, listed, trains
from jaxmt.models import architecture
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits
from jaxmt.tasks.task_checks import SELECTION_SETTINGS, check_task_settings
from jaxmt.text.tokenizers.sentencepieces import MIN_PIECES
from jaxmt.tracking.services import check_tracker

MAX_WEIGHT_RATIO = 1000  # between the greatest and the least of data.weights


def merge_and_check(*layers: Settings) -> Config:
    """Apply each layer of settings in turn to the defaults, and return the resulting config.

    Values that do not go together are refused. A setting that is still "auto" gets its fixed
    default.
    """
    config = merge(*layers or [{}])
    if not (trains(config) or config.model.pretrained):
        raise InputError("train.epochs must be above 0, except to score model.pretrained as it is")
    check_task_settings(config)
    _check_model_sizes(config.model)
    _check_units(config)
    _check_rare_word_parts(config)
    _check_hierarchical_softmax(config)
    _check_corpora(config)
    _check_test_sets(config)
    _check_text_settings(config)
    _check_training(config)
    _check_hooks(config)
    check_tracker(config.tracker)
    return config


def check_parent_context(config: Config, parent: Config, parent_name: str) -> None:
    """Refuse to fine-tune a language model with learned position embeddings if its context length
    differs from the `parent` run's.

    That length can follow from train.window, so equal model settings are not enough.
    """
    if traits.has_source(config) or config.model.transformer.positions != "learned":
        return
    positions = traits.context_length(parent)
    if traits.context_length(config) != positions:
        raise InputError(
            f"{parent_name} has learned {positions} positions: set train.window={positions}"
        )


# The model


def _check_model_sizes(model: ModelConfig) -> None:
    """Refuse sizes that the chosen encoder or decoder cannot be built with."""
    encoder_key = "model.encoder_size" if model.encoder_size else "model.hidden_size"
    encoder_size = architecture.encoder_size(model)
    if model.encoder == "recurrent" and model.bidirectional and encoder_size % 2:
        raise InputError(
            f"model.bidirectional needs an even {encoder_key}: each direction takes half"
        )
    if model.encoder == "convolutional" and model.convolution.width % 2 == 0:
        raise InputError(
            "model.convolution.width must be odd, so that it reaches equally far to both sides"
        )
    sizes = {}
    if model.encoder == "transformer":
        sizes[encoder_key] = encoder_size
    if model.decoder == "transformer":
        sizes["model.hidden_size"] = model.hidden_size
    if sizes and not model.pretrained:
        _check_transformer(model, sizes)


def _check_transformer(model: ModelConfig, sizes: dict[str, int]) -> None:
    """Refuse Transformer heads, position encodings or embedding scaling that cannot be built.

    `sizes` has the encoder's or the decoder's width, or both, by the key of the setting that gives
    it.
    """
    transformer, heads = model.transformer, model.transformer.heads
    for key, size in sizes.items():
        if size % heads and not transformer.head_size:
            raise InputError(f"{key} must be a multiple of model.transformer.heads ({heads})")
        head_size = architecture.head_size(model, size)
        if transformer.positions == "rotary" and head_size % 2:
            raise InputError(
                f"rotary positions need heads of an even size, not {head_size}: change "
                "model.transformer.head_size"
            )
    if heads % (transformer.key_value_heads or 1):
        raise InputError(
            f"model.transformer.key_value_heads must divide model.transformer.heads ({heads})"
        )
    if transformer.positions == "buckets" and transformer.max_distance <= transformer.buckets // 2:
        raise InputError(
            "model.transformer.max_distance must be above half of model.transformer.buckets"
        )
    if transformer.embedding_scale == "output" and model.output != "softmax":
        raise InputError("model.transformer.embedding_scale=output needs model.output=softmax")


# Subwords and the other remedies for rare words


def _check_units(config: Config) -> None:
    """Refuse subword files, subword sampling or dictionary settings that do not suit data.units or
    each other."""
    data, decode = config.data, config.decode
    if (data.source_codes or data.target_codes) and data.units not in ("bpe", "sentencepiece"):
        raise InputError(
            "data.source_codes and data.target_codes need data.units=bpe or sentencepiece"
        )
    if data.target_codes and not data.source_codes:
        raise InputError(
            "data.target_codes needs data.source_codes too; to use one file for both sides, give "
            "it as data.source_codes"
        )
    if data.units == "sentencepiece" and not (data.source_codes or config.train.init_from):
        raise InputError("data.units=sentencepiece needs your model's file as data.source_codes")
    if decode.dictionary and decode.learn_dictionary:
        raise InputError("give decode.dictionary or decode.learn_dictionary, not both")
    if data.bpe_dropout and data.units != "bpe":
        raise InputError("data.bpe_dropout needs data.units=bpe")
    if data.sampling_alpha and data.units != "unigram":
        raise InputError("data.sampling_alpha needs data.units=unigram")
    if data.units != "words":
        _check_subwords(config)


def _check_subwords(config: Config) -> None:
    """Refuse settings that do not suit a model whose words are split into smaller units."""
    data, model, decode = config.data, config.model, config.decode
    if data.units == "unigram" and not config.train.init_from:
        if min(data.vocab_size, data.target_vocab_size or data.vocab_size) < MIN_PIECES:
            raise InputError(
                f"data.units=unigram needs a data.vocab_size of {MIN_PIECES} or more, since every "
                "byte gets a subword"
            )
        if data.joint and data.target_vocab_size:
            raise InputError(
                "data.joint has one vocabulary for both sides: set it to False, or "
                "data.target_vocab_size to 0"
            )
    whole_word_features = changed(config, ("data.annotation", "model.embedder", "model.speller"))
    if decode.dictionary or decode.learn_dictionary:
        whole_word_features.append("a dictionary")
    if whole_word_features:
        raise InputError(
            f"{whole_word_features[0]} is for whole words, and data.units={data.units} splits "
            "them; set data.units=words"
        )
    learns_each_side = not data.source_codes and data.units in ("bpe", "unigram") and not data.joint
    if (data.target_codes or learns_each_side) and architecture.shares_inputs(model.tie_embeddings):
        raise InputError(
            f"model.tie_embeddings={model.tie_embeddings} has one vocabulary, so both sides need "
            "the same codes: set data.joint=True, or give only data.source_codes"
        )


def _check_rare_word_parts(config: Config) -> None:
    """Refuse combinations of character models, copying and tied embeddings that cannot work."""
    model, annotation = config.model, config.data.annotation
    if model.embedder != "words" and architecture.shares_inputs(model.tie_embeddings):
        raise InputError(
            f"model.embedder={model.embedder} cannot be tied to the target's embeddings: set "
            "model.tie_embeddings to target or none"
        )
    if model.embedder != "words" and annotation == "copyable":
        raise InputError(
            "data.annotation=copyable numbers unknown source words, so it needs "
            "model.embedder=words"
        )
    if model.speller != "none" and annotation != "none":
        raise InputError(
            "model.speller spells every unknown word, so data.annotation has no word left to copy; "
            "set one of them to none"
        )
    if model.speller == "separate_path" and model.decoder != "recurrent":
        raise InputError(
            "model.speller=separate_path starts from the context and state of a recurrent decoder; "
            "with another decoder, set model.speller=same_path"
        )


def _check_hierarchical_softmax(config: Config) -> None:
    """Refuse a hierarchical softmax with tied embeddings, with label smoothing, or without the
    ontology file that its tree needs."""
    model = config.model
    if model.output != "hierarchical":
        return
    if architecture.ties_output(model):
        raise InputError(
            "a hierarchical softmax has no word vectors to tie: set model.tie_embeddings=none"
        )
    if config.train.label_smoothing:
        raise InputError(
            "with a hierarchical softmax, label smoothing would touch every node of the tree: set "
            "train.label_smoothing=0"
        )
    if model.tree.kind == "ontology" and not (model.tree.file or config.train.init_from):
        raise InputError("model.tree.kind=ontology needs a parent-child file as model.tree.file")


# The data


def _check_corpora(config: Config) -> None:
    """Refuse filters, weights or tags that do not suit the training corpora."""
    data = config.data
    if traits.sources_are_files(config):
        for key in changed(config, SELECTION_SETTINGS):
            if key != "data.holdout":
                raise InputError(
                    f"{key} does not go with data.source={data.source}, since it is only for text"
                )
    corpora = 1 + len(listed(data.mix))
    for key, items in ("data.weights", data.weights), ("data.tags", data.tags):
        if len(listed(items)) not in (0, corpora):
            raise InputError(
                f"{key} needs {corpora} items: one for the first corpus, then one for each corpus "
                "in data.mix"
            )
    weights = list(map(float, listed(data.weights)))
    if weights and not 0 < max(weights) <= MAX_WEIGHT_RATIO * min(weights):
        raise InputError(
            f"data.weights must be above 0, and within {MAX_WEIGHT_RATIO} times each other"
        )
    if 0 < data.max_ratio < 1:
        raise InputError(
            "data.max_ratio is the longer side's length over the shorter side's, so it must be at "
            "least 1, or 0 for no limit"
        )


def _check_test_sets(config: Config) -> None:
    """Refuse test sets whose output files would clash, and data.test_longer without text."""
    data = config.data
    names = [item.partition("=")[0].lower() for item in listed(data.tests)]
    reserved = {"replaced", "log_probs"}  # other files in a run's eval/ folder have these names
    if len(set(names)) < len(names) or reserved.intersection(names):
        raise InputError(
            "data.tests cannot have a name twice, nor the reserved names replaced and log_probs"
        )
    if data.test_longer and "longer" in names:
        raise InputError(
            "data.test_longer makes the test set named longer, so give the one in data.tests "
            "another name"
        )
    if data.test_longer and traits.sources_are_files(config):
        raise InputError(
            f"data.test_longer counts source words, and data.source={data.source} has none; set "
            "data.test_longer=0"
        )


def _check_text_settings(config: Config) -> None:
    """Refuse languages, tokenising or vocabulary sizes that contradict other settings."""
    data, tied = config.data, config.model.tie_embeddings
    reads_file_per_language = data.format == "parallel" and traits.has_source(config)
    if reads_file_per_language and data.source_lang == data.target_lang:
        for_tables = " or, for a table, name its format in data.format" if data.train else ""
        raise InputError(
            f"data.source_lang and data.target_lang are both {data.source_lang!r}; change one of "
            f"them{for_tables}"
        )
    if data.split_hyphens and data.tokenize != "moses":
        raise InputError(
            "data.split_hyphens is an option of the Moses tokeniser: set data.tokenize=moses"
        )
    if architecture.shares_inputs(tied) and data.target_vocab_size:
        raise InputError(
            f"model.tie_embeddings={tied} has one vocabulary, so data.target_vocab_size must be 0"
        )


# Training


def _check_training(config: Config) -> None:
    """Refuse training settings that contradict each other or lack something, such as a dev set for
    train.patience, or time to train within slurm.minutes."""
    data, train = config.data, config.train
    has_dev = train.evaluate and (data.dev or data.holdout or not data.train)
    if train.best_metric == "score" and config.decode.metric == "bleu":
        raise InputError(
            "train.best_metric=score needs another decode.metric than bleu; to pick checkpoints by "
            "BLEU, set train.best_metric=bleu"
        )
    if train.lora.rank and not (config.model.pretrained or train.init_from):
        raise InputError(
            "train.lora.rank adapts a trained model: set model.pretrained or train.init_from"
        )
    if 0 < train.batch_tokens <= data.max_length:
        raise InputError(
            "train.batch_tokens must be above data.max_length, to hold the longest pair"
        )
    if train.schedule == "inverse_sqrt" and not train.warmup_steps:
        raise InputError("train.schedule=inverse_sqrt needs train.warmup_steps")
    if train.extra_epochs and train.schedule not in (*ENDING, "halving"):
        raise InputError(
            "train.extra_epochs repeats a linear, cosine or halving schedule; with "
            f"train.schedule={train.schedule}, raise train.epochs instead"
        )
    if train.schedule == "plateau" and not has_dev:
        raise InputError("train.schedule=plateau needs dev scores: set data.dev and train.evaluate")
    if train.patience and not has_dev:
        raise InputError("train.patience needs dev scores: set data.dev and train.evaluate")
    # Slurm may send the warning up to a minute early.
    if 60 * config.slurm.minutes <= config.slurm.warning_seconds + 60:
        raise InputError(
            "slurm.minutes leaves no time to train before slurm.warning_seconds; raise the first "
            "or lower the second"
        )


def _check_hooks(config: Config) -> None:
    """Refuse a user's objective or attention block in a model that cannot call it."""
    model, transformer = config.model, config.model.transformer
    if config.train.objective.startswith(PLUGIN) and not traits.predicts_plain_tokens(config):
        remedy = "its own method `loss`" if traits.is_plugin_task(config) else "train.loss_term"
        raise InputError(
            "train.objective needs a model with one softmax over the target vocabulary, which a "
            f"plugin task, a classifier, a pointer or a speller is not; use {remedy}"
        )
    if model.decoder != "transformer":
        return
    if transformer.self_attention.startswith(PLUGIN) and transformer.positions == "relative":
        raise InputError(
            "model.transformer.positions=relative is part of jaxmt's own self-attention, so "
            "model.transformer.self_attention needs other positions"
        )
    has_window = traits.has_source(config) and model.attention.window != "global"
    if transformer.source_attention.startswith(PLUGIN) and has_window:
        raise InputError(
            "model.transformer.source_attention replaces the window too: set "
            "model.attention.window=global, or change only model.attention.score"
        )
