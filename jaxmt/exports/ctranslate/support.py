"""Which runs CTranslate2 can hold. A setting that is not listed here must have its default, or no
effect, so one that is added to jaxmt is refused until it is listed."""

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.config.settings import changed, matching

CHOICES = {
    "model.encoder": ("transformer",),
    "model.decoder": ("transformer",),
    "model.tie_embeddings": ("none", "target", "all"),
    "model.transformer.activation": ("relu", "gelu"),
    "data.units": ("words", "bpe", "unigram", "sentencepiece", "characters"),
    "data.case": ("keep", "lower", "truecase"),
    "data.tokenize": ("none", "moses"),
}

_CONVERTED = """
    model.hidden_size model.embed_size model.num_layers model.encoder_size model.encoder_layers
    model.transformer.heads model.transformer.feedforward_size model.transformer.pre_norm
    model.transformer.bias model.transformer.norm_epsilon
    data.source_lang data.target_lang data.split_hyphens
"""
# What these decide is stored in the tokenizers.
_OF_VOCABULARIES = """
    data.vocab_size data.target_vocab_size data.min_count data.merges data.joint data.source_codes
    data.target_codes
"""
# The README gives the nearest options, and a warning says where those differ.
_OF_SEARCH = """
    decode.beam_size decode.length_penalty decode.coverage_penalty decode.max_length_ratio
    decode.max_length_extra decode.replace_unk decode.alignment decode.dictionary
    decode.split_sentences
    decode.learn_dictionary decode.dictionary_min_count decode.batch_size
"""
_OF_TRAINING_AND_SCORING = """
    model.dropout model.output_dropout model.init model.init_range
    model.transformer.attention_dropout model.transformer.activation_dropout data.test_longer
    data.corpus data.train data.dev data.test data.tests data.holdout data.mix data.weights
    data.tags data.drop_repeats data.drop_copies data.max_ratio data.max_length data.format
    data.columns data.delimiter data.quoted data.skip_rows data.skip_incomplete data.bpe_dropout
    data.sampling_alpha data.links data.links_base data.links_reversed data.keep_overlap
    data.check_alignment
    decode.metric decode.bleu_tokenize decode.scores
"""
ANY_VALUE = (_CONVERTED + _OF_VOCABULARIES + _OF_SEARCH + _OF_TRAINING_AND_SCORING).split()


def obstacle(config: Config) -> str | None:
    """The first setting that CTranslate2 cannot follow."""
    settings = flatten(config)
    unknown = [key for key, values in CHOICES.items() if settings[key] not in values]
    others = [x for x in matching("model.* data.* decode.*") if x not in (*CHOICES, *ANY_VALUE)]
    unknown += [key for key in changed(settings, others) if has_effect(key, settings)]
    return unknown[0] if unknown else None
