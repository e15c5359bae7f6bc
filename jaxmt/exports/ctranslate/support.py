"""What of a run CTranslate2 can reproduce: which models it can hold, and how its search differs.

A setting that is not listed here must have its default, or no effect. So a setting that is added to
jaxmt is refused until it is listed.
"""

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config, DecodeConfig, TaskKind
from jaxmt.config.settings import changed, matching
from jaxmt.store.results import AlignmentStep

# These settings may have only the listed values.
CHOICES = {
    "model.encoder": ("transformer",),
    "model.decoder": ("transformer",),
    "model.transformer.positions": (
        *("sinusoids", "split_sinusoids", "learned", "rotary", "buckets", "none"),
    ),
    "data.units": ("words", "bpe", "unigram", "sentencepiece", "characters"),
    "data.case": ("keep", "lower", "truecase"),
    "data.tokenize": ("none", "moses"),
}

# The settings below may have any value. These are carried over into the exported model.
_MODEL_SETTINGS = """
    model.hidden_size model.embed_size model.num_layers model.encoder_size model.encoder_layers
    model.transformer.heads model.transformer.feedforward_size model.transformer.pre_norm
    model.transformer.bias model.transformer.norm_epsilon model.transformer.activation
    model.transformer.norm model.transformer.key_value_heads model.transformer.head_size
    model.transformer.scale model.transformer.embedding_scale
    model.transformer.feedforward_bias model.transformer.slots model.transformer.rotary_base
    model.transformer.buckets model.transformer.max_distance
    model.tie_embeddings model.output_bias model.pretrained
    data.source_lang data.target_lang data.split_hyphens data.source_prefix
"""
# What these decide is stored in the tokenizers.
_VOCABULARY_SETTINGS = """
    data.vocab_size data.target_vocab_size data.min_count data.merges data.joint data.source_codes
    data.target_codes
"""
# The README gives the nearest options, and a warning says where those differ.
_SEARCH_SETTINGS = """
    decode.beam_size decode.length_penalty decode.coverage_penalty decode.max_length_ratio
    decode.max_length_extra decode.replace_unk decode.alignment decode.dictionary
    decode.split_sentences
    decode.learn_dictionary decode.dictionary_min_count decode.batch_size
"""
# These affect only training or scoring.
_TRAINING_SETTINGS = """
    model.dropout model.output_dropout model.init model.init_range
    model.transformer.attention_dropout model.transformer.activation_dropout data.test_longer
    data.corpus data.train data.dev data.test data.tests data.holdout data.mix data.weights
    data.tags data.drop_repeats data.drop_copies data.max_ratio data.max_length data.format
    data.columns data.delimiter data.quoted data.skip_rows data.skip_incomplete data.bpe_dropout
    data.sampling_alpha data.links data.links_base data.links_reversed data.keep_overlap
    data.check_alignment data.limit
    decode.metric decode.bleu_tokenize decode.scores
"""
ANY_VALUE = (_MODEL_SETTINGS + _VOCABULARY_SETTINGS + _SEARCH_SETTINGS + _TRAINING_SETTINGS).split()


def unsupported_setting(config: Config) -> str | None:
    """Return the key of the first setting that rules out an export to CTranslate2, or None."""
    if config.task_kind is TaskKind.PLUGIN:
        return "task"
    settings = flatten(config)
    for key, values in CHOICES.items():
        if settings[key] not in values:
            return key
    unlisted = [x for x in matching("model.* data.* decode.*") if x not in (*CHOICES, *ANY_VALUE)]
    return next((key for key in changed(settings, unlisted) if has_effect(key, settings)), None)


def search_options(decode: DecodeConfig, banned_tokens: list[str]) -> dict[str, object]:
    """Return the options of CTranslate2's `translate_batch` that come nearest to the run's search.

    `banned_tokens` may never be output. CTranslate2's defaults are overridden where they would cut
    a long source or forbid an empty output. Its length penalty has another formula, so the options
    ask for the whole beam, which the code in the export's README ranks by jaxmt's penalty.
    """
    whole_beam = {"num_hypotheses": decode.beam_size, "return_scores": True}
    return {
        "beam_size": decode.beam_size,
        "length_penalty": 0,
        "coverage_penalty": decode.coverage_penalty,
        "replace_unknowns": decode.replace_unk,
        "suppress_sequences": [[token] for token in banned_tokens],
        "min_decoding_length": 0,
        "max_input_length": 0,
        "max_batch_size": decode.batch_size,
    } | (whole_beam if decode.length_penalty else {})


def search_differences(config: Config, step: AlignmentStep | None) -> list[str]:
    """Return a sentence for each setting with which CTranslate2 may translate differently.

    `step` says which attention the run replaces an unknown word by: that of the decoder step which
    emits the word ("emit"), or of the next one ("read").
    """
    decode, differences = config.decode, []
    if decode.length_penalty:
        differences.append(
            f"With decode.length_penalty={decode.length_penalty}, jaxmt searches on while a "
            "longer output could win, and the README's code ranks only CTranslate2's finished beam"
        )
    if decode.coverage_penalty:
        differences.append(
            f"With decode.coverage_penalty={decode.coverage_penalty}, CTranslate2's coverage term "
            "is near jaxmt's but not equal to it"
        )
    if not decode.replace_unk:
        return differences
    if step == "read":
        differences.append(
            "With decode.replace_unk, this run aligns an unknown word by the step that reads it, "
            "and CTranslate2 by the one that emits it"
        )
    if config.data.source_prefix or config.model.pretrained:
        differences.append(
            "With decode.replace_unk, CTranslate2 may copy the source's prefix or end symbol"
        )
    if decode.dictionary or decode.learn_dictionary:
        differences.append(
            "With decode.replace_unk, jaxmt looks a source word up in the run's dictionary, and "
            "CTranslate2 only copies it"
        )
    if config.data.case != "keep" and config.data.units == "words":
        differences.append(
            f"With decode.replace_unk and data.case={config.data.case}, jaxmt copies a source word "
            "with its capitals, and CTranslate2 as the model reads it"
        )
    return differences
