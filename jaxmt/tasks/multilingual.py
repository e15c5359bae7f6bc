"""A run of several language pairs, as one bilingual config for each pair.

Each pair's text is found, held out, tokenised and scored as a bilingual run's would be. Only the
vocabularies and the weights are shared. The model is told the target language by a tag, which is
put before the source as data.source_prefix would be. This module needs no JAX.
"""

import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.config.merging import merge
from jaxmt.config.schema import Config
from jaxmt.config.settings import DATA_PATHS, language_pairs
from jaxmt.data.language_pairs import joined_name
from jaxmt.data.splits import Split, SplitRecord
from jaxmt.metrics.metric import SentenceStatistics
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import ScoredSentences, SplitScores
from jaxmt.store.run_folder import Tokenizers

PAIR = "{pair}"  # in a path, stands for each language pair's name, such as en-de

_MEANS = "bleu", "chrf", "chrf_plus", "ter", "bleu_replaced", "window_cut", "aer", "unknown_share"
_PERPLEXITIES = "perplexity", "word_perplexity"
_COUNTS = "tokens", "split_lines", "reached_limit"
_LABELS = "signature", "chrf_signature", "chrf_plus_signature", "ter_signature", "bleu_tokenize"


def tag(target_language: str) -> str:
    """Return the word that asks a multilingual model for this language (Johnson et al. 2017)."""
    return f"<2{target_language.lower()}>"


def tags(config: Config) -> list[str]:
    """Return the tag of each of the config's language pairs, in their order."""
    return [tag(target) for _, target in language_pairs(config.data).values()]


def direction_config(config: Config, source: str, target: str) -> Config:
    """Return the bilingual config with which a multilingual model translates in one direction."""
    paths = {key: config[key].replace(PAIR, f"{source}-{target}") for key in DATA_PATHS}
    languages = {"data.source_lang": source, "data.target_lang": target}
    return merge(config, paths, languages, {"data.pairs": "", "data.source_prefix": tag(target)})


def pair_configs(config: Config) -> dict[str, Config]:
    """Return the bilingual config of each language pair, by the pair's name."""
    pairs = language_pairs(config.data)
    return {name: direction_config(config, *languages) for name, languages in pairs.items()}


def bilingual_parts(config: Config, split: Split) -> list[tuple[Config, Split]]:
    """Return each language pair's config and its share of a split. That is only the config and the
    split themselves, unless the run is multilingual."""
    configs = pair_configs(config)
    return [(configs[name], part) for name, part in split.by_pair.items()] or [(config, split)]


def with_tag(tokenizers: Tokenizers, bilingual: Config) -> Tokenizers:
    """Return a multilingual run's tokenizers as they are for the direction of a pair's config."""
    source, target = tokenizers
    return source.framed(bilingual.data.source_prefix, source.ends), target


def choose_direction(config: Config, target: str | None, source: str | None) -> Config | None:
    """Return the config for translating from `source` into `target`, either of which may be left
    open. Return None if the target is open and the model has several.

    An open source is that of the first pair with this target. It decides only how the input is
    split into sentences and tokenised.
    """
    pairs = list(language_pairs(config.data).values())
    pairs = pairs or [(config.data.source_lang, config.data.target_lang)]
    sources, targets = (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
    for word, asked, known in ("from", source, sources), ("into", target, targets):
        if asked and asked not in known:
            raise InputError(f"this model translates {word} {' or '.join(known)}, not {asked}")
    if not config.data.pairs:
        return config
    if not target and len(targets) > 1:
        return None
    target = target or targets[0]
    return direction_config(config, source or next(x for x, y in pairs if y == target), target)


def pair_of_line(scores: SplitScores) -> list[str]:
    """Return the language pair of each line of a scored split, or [] if it is not multilingual."""
    return [name for name, part in scores.by_pair.items() for _ in range(part.data.lines)]


def mean_over_pairs(name: str, values: Sequence[float]) -> float:
    """Return the mean of the score `name` over language pairs. A perplexity's mean is geometric,
    which is the mean of the losses."""
    is_geometric = name in _PERPLEXITIES
    return statistics.geometric_mean(values) if is_geometric else statistics.fmean(values)


def joined_record(records: Mapping[str, SplitRecord]) -> SplitRecord:
    """Return the record of the language pairs' splits taken together."""
    every = records.values()
    return SplitRecord(
        name=joined_name({pair: record.name for pair, record in records.items()}),
        synthetic=any(record.synthetic for record in every),
        lines=sum(record.lines for record in every),
        sha256=[digest for record in every for digest in record.sha256],
    )


def mean_scores(by_pair: Mapping[str, SplitScores]) -> SplitScores:
    """Return the scores of a multilingual split, in which every language pair counts equally. A
    score that one pair lacks is left out."""
    every = list(by_pair.values())

    def known(names: Sequence[str]) -> dict[str, list]:
        found = {name: [getattr(scores, name) for scores in every] for name in names}
        return {name: values for name, values in found.items() if None not in values}

    averaged = known([*_MEANS, *_PERPLEXITIES])
    combined: dict[str, Any] = {name: mean_over_pairs(name, x) for name, x in averaged.items()}
    combined |= {name: sum(values) for name, values in known(_COUNTS).items()}
    combined |= {name: " + ".join(dict.fromkeys(values)) for name, values in known(_LABELS).items()}
    units = {scores.unit for scores in every}
    return SplitScores(
        data=joined_record({pair: scores.data for pair, scores in by_pair.items()}),
        **combined,
        unit=units.pop() if len(units) == 1 else None,
        normalization=list(dict.fromkeys(x for one in every for x in one.normalization or ())),
        scores={name: statistics.fmean(x.scores[name] for x in every) for name in every[0].scores},
        by_pair=dict(by_pair),
    )


def joined_statistics(
    parts: Sequence[Mapping[str, SentenceStatistics]],
) -> dict[str, SentenceStatistics]:
    """Return each score's statistics for the sentences of all the `parts`, one after another."""
    return {
        key: SentenceStatistics(first.formula, [x for part in parts for x in part[key].values])
        for key, first in parts[0].items()
    }


def joined_sentences(parts: Sequence[ScoredSentences]) -> ScoredSentences:
    """Return the language pairs' scored sentences one after another, with the first one's
    example."""

    def joined(name: str) -> list:
        return functools.reduce(list.__add__, (getattr(part, name) for part in parts))

    return ScoredSentences(
        sources=joined("sources"),
        references=joined("references"),
        hypotheses=joined("hypotheses"),
        bleu_counts=joined("bleu_counts"),
        example=parts[0].example,
        statistics=joined_statistics([part.statistics for part in parts]),
    )
