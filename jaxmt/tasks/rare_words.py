"""Which remedies for rare words do not go together."""

from jaxmt.config.schema import Config
from jaxmt.models.architecture import shares_inputs, ties_output
from jaxmt.text.tokenizers.unigram import MIN_PIECES

_LEARNED = "bpe", "unigram"


def conflict(config: Config) -> str | None:
    return _of_units(config) or _of_parts(config) or _of_tree(config)


def _of_units(config: Config) -> str | None:
    data, model, decode = config.data, config.model, config.decode
    if (data.source_codes or data.target_codes) and data.units not in ("bpe", "sentencepiece"):
        return "data.source_codes and data.target_codes need data.units=bpe or sentencepiece"
    if data.target_codes and not data.source_codes:
        return "data.target_codes needs data.source_codes, which alone would serve both sides"
    if data.units == "sentencepiece" and not (data.source_codes or config.train.init_from):
        return "data.units=sentencepiece needs your model's file as data.source_codes"
    if decode.dictionary and decode.learn_dictionary:
        return "give decode.dictionary or decode.learn_dictionary, not both"
    for key, units in ("bpe_dropout", "bpe"), ("sampling_alpha", "unigram"):
        if data[key] and data.units != units:
            return f"data.{key} needs data.units={units}"
    if data.units == "words":
        return None
    if data.units == "unigram" and not config.train.init_from:
        if min(data.vocab_size, data.target_vocab_size or data.vocab_size) < MIN_PIECES:
            return f"data.units=unigram needs a data.vocab_size of {MIN_PIECES} or more, for bytes"
        if data.joint and data.target_vocab_size:
            return "data.joint has one vocabulary: set it to False, or data.target_vocab_size to 0"
    for key, is_used in {
        "data.annotation": data.annotation != "none",
        "model.embedder": model.embedder != "words",
        "model.speller": model.speller != "none",
        "a dictionary": decode.dictionary or decode.learn_dictionary,
    }.items():
        if is_used:
            return f"{key} is for whole words, and data.units={data.units} cuts them up"
    separate = data.target_codes if data.source_codes else data.units in _LEARNED and not data.joint
    if separate and shares_inputs(model.tie_embeddings):
        tied = f"model.tie_embeddings={model.tie_embeddings}"
        return f"{tied} has one vocabulary, so both sides need the same codes"
    return None


def _of_parts(config: Config) -> str | None:
    model, annotation = config.model, config.data.annotation
    if model.embedder != "words" and shares_inputs(model.tie_embeddings):
        return f"model.embedder={model.embedder} cannot be tied to the target's embeddings"
    if model.embedder != "words" and annotation == "copyable":
        return "data.annotation=copyable numbers unknown source words, so model.embedder=words"
    if model.speller != "none" and annotation != "none":
        return "model.speller spells every unknown word, which leaves data.annotation none to copy"
    if model.speller == "separate_path" and model.decoder != "recurrent":
        return (
            "only a recurrent decoder has [context; state] to start from: model.speller=same_path"
        )
    return None


def _of_tree(config: Config) -> str | None:
    model, tree = config.model, config.model.tree
    if model.output != "hierarchical":
        return None
    if ties_output(model):
        return "a hierarchical softmax has no word vectors to tie: set model.tie_embeddings=none"
    if config.train.label_smoothing:
        return "label smoothing would touch every node of the tree: set train.label_smoothing=0"
    if tree.kind == "ontology" and not (tree.file or config.train.init_from):
        return "model.tree.kind=ontology needs a parent-child file as model.tree.file"
    return None
