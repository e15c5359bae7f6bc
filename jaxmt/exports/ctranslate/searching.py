"""The run's search in CTranslate2's terms, and what those cannot say."""

from typing import Any

from jaxmt.config.schema import Config, DecodeConfig


def options(decode: DecodeConfig, banned: list[str]) -> dict[str, Any]:
    """For `translate_batch`, whose defaults would cut a long source and forbid an empty output.
    Its length penalty has another formula, so the README's code applies jaxmt's to a whole beam."""
    whole_beam = {"num_hypotheses": decode.beam_size, "return_scores": True}
    return {
        "beam_size": decode.beam_size,
        "length_penalty": 0,
        "coverage_penalty": decode.coverage_penalty,
        "replace_unknowns": decode.replace_unk,
        "suppress_sequences": [[symbol] for symbol in banned],
        "min_decoding_length": 0,
        "max_input_length": 0,
        "max_batch_size": decode.batch_size,
    } | (whole_beam if decode.length_penalty else {})


def differences(config: Config, alignment: str | None) -> list[str]:
    """`alignment` is the step whose attention replaces the run's unknown words."""
    decode, found = config.decode, []
    if decode.length_penalty:
        found.append(
            f"With decode.length_penalty={decode.length_penalty}, jaxmt searches on while a "
            "longer output could win, and the README's code ranks only CTranslate2's finished beam"
        )
    if decode.coverage_penalty:
        found.append(
            f"With decode.coverage_penalty={decode.coverage_penalty}, CTranslate2's coverage term "
            "is near jaxmt's but not equal to it"
        )
    if not decode.replace_unk:
        return found
    if alignment == "read":
        found.append(
            "With decode.replace_unk, this run aligns an unknown word by the step that reads it, "
            "and CTranslate2 by the one that emits it"
        )
    if decode.dictionary or decode.learn_dictionary:
        found.append(
            "With decode.replace_unk, jaxmt looks a source word up in the run's dictionary, and "
            "CTranslate2 only copies it"
        )
    if config.data.case != "keep" and config.data.units == "words":
        found.append(
            f"With decode.replace_unk and data.case={config.data.case}, jaxmt copies a source word "
            "with its capitals, and CTranslate2 as the model reads it"
        )
    return found
