"""The scores of a table row: perplexity, BLEU before and after replacing unknown words, and AER."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.config import applications
from jaxmt.data.splits import Split
from jaxmt.inference import perplexities
from jaxmt.inference.engine import Engine, Weights
from jaxmt.inference.loading import default_alignment, load_best
from jaxmt.inference.restoring import Restorer
from jaxmt.inference.results import Followed, Found, totals
from jaxmt.inference.scoring import own_scores
from jaxmt.inference.streaming import StreamEngine
from jaxmt.inference.traces import word_links
from jaxmt.metrics.alignment import alignment_scores
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.sentences import bleu_counts
from jaxmt.metrics.translation import bleu, translation_scores
from jaxmt.metrics.words import by_frequency, unknown_share
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.dictionary import keeps_its_dictionary, make_dictionary
from jaxmt.tasks.held_out import check_held_out, load_held_out_again
from jaxmt.text.dictionaries import Dictionary
from jaxmt.text.links import Link

# The length of the sentence whose attention is kept for the report: longer than a narrow window,
# and short enough to read.
EXAMPLE_WORDS = 16


def dev_scores(
    engine: Engine | StreamEngine, weights: Weights, dev: Split, dictionary: Dictionary
) -> dict[str, float]:
    """The quick scores that follow training."""
    if isinstance(engine, StreamEngine):
        return perplexities.dev_scores(engine, weights, dev)
    config = engine.task.config
    forced, _ = engine.force(weights, dev.sources, dev.targets, config.decode.batch_size)
    scores = {"perplexity": forced.perplexity}
    beam_size = config.train.dev_beam_size or int(config.train.best_metric != "perplexity")
    if beam_size and math.isfinite(forced.perplexity):
        decode = ConfigDict({**config.decode, "beam_size": beam_size})
        restorer = Restorer(engine.task.tokenizers, dictionary)
        found = engine.search(weights, dev.sources, decode)
        if decode.replace_unk and (steps := _candidates(config)):
            texts = _best_replaced(restorer, found, dev, steps, decode)[1]
        else:
            texts = _texts(restorer, found, dev, None)
        if decode.metric == "bleu" or config.train.best_metric == "bleu":
            scores["bleu"] = bleu(texts, dev.references, decode.bleu_tokenize)[0]
        if decode.metric != "bleu":
            scores["score"] = next(iter(METRICS[decode.metric](texts, dev.targets).values()))
    return scores


def evaluate(
    engine: Engine | perplexities.LanguageEngine,
    weights: Weights,
    config: ConfigDict,
    splits: dict[str, Split],
    run: RunFolder,
    evaluation: str = "",
    dictionary: Dictionary | None = None,
) -> dict[str, Any]:
    """Scores the dev split, then the test split, and saves their hypotheses in the run."""
    if not isinstance(engine, Engine):
        return perplexities.evaluate(engine, weights, config, splits, run, evaluation)
    decode, tokenizers, counts = config.decode, engine.task.tokenizers, run.word_counts()
    restorer, speed = Restorer(tokenizers, dictionary or {}), None
    alignment, for_links = default_alignment(config), None
    candidates = _candidates(config)
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for name in [name for name in (*result, "longer") if name in splits]:
        split = splits[name]
        followed = list(engine.follow(weights, split.sources, split.targets, decode.batch_size))
        forced, cut = totals(followed, split.targets, config.model.output == "class")
        started = time.perf_counter()
        found = engine.search(weights, split.sources, decode)
        speed = len(found) / (time.perf_counter() - started)
        texts, replaced_bleu, aer = _texts(restorer, found, split, None), None, None
        if alignment and candidates:
            others = candidates if name == "dev" else []
            steps = others or [alignment]
            alignment, replaced, score = _best_replaced(restorer, found, split, steps, decode)
            replaced_bleu = score if config.model.speller == "none" else None
            run.write_hypotheses(f"{name}.replaced", replaced, evaluation)
            texts = replaced if decode.replace_unk else texts
            if split.gold:
                errors = {
                    x: _aer(split, followed, x, tokenizers)
                    for x in [for_links or alignment, *others]
                }
                for_links = min(errors, key=errors.__getitem__)
                aer = errors[for_links]
        run.write_hypotheses(name, texts, evaluation)
        run.write_sentences(name, _sentences(split, texts, followed, decode), evaluation)
        result[name] = {
            "data": split.identity().describe(),
            "perplexity": forced.perplexity,
            "tokens": forced.tokens,
            "word_perplexity": per_word if (per_word := forced.word_perplexity) < 1e100 else None,
            **translation_scores(texts, split.references, decode.bleu_tokenize),
            "bleu_replaced": replaced_bleu,
            "window_cut": None if config.model.attention.window in ("none", "global") else cut,
            "aer": aer,
            "unknown_share": unknown_share(texts),
            "by_frequency": by_frequency(texts, split.targets, counts) if counts else [],
        }
        if decode.metric != "bleu":
            result[name] |= own_scores(config, run, split, texts)
    chosen = {"alignment": alignment, "link_alignment": for_links or alignment}
    settings = decode.to_dict() | {"dictionary": Path(decode.dictionary).name}
    return {**result, **chosen, "decode": settings, "sentences_per_second": speed}


def _candidates(config: ConfigDict) -> list[str]:
    """The steps whose attention may replace unknown words, with the default first."""
    default = default_alignment(config)
    if not (default and applications.links_words(config)):
        return []
    chooses = config.decode.alignment == "auto" and config.model.output != "pointer"
    return [default, *{"emit", "read"} - {default}] if chooses else [default]


def _best_replaced(
    restorer: Restorer, found: list[list[Found]], split: Split, steps: list[str], decode: ConfigDict
) -> tuple[str, list[str], float]:
    """The first of `steps` whose replacements have the best BLEU, its lines, and that BLEU."""
    replaced = {step: _texts(restorer, found, split, step) for step in steps}
    scores = {x: bleu(replaced[x], split.references, decode.bleu_tokenize)[0] for x in steps}
    best = max(scores, key=scores.__getitem__)
    return best, replaced[best], scores[best]


def _aer(split: Split, followed: list[Followed], alignment: str, tokenizers: Tokenizers) -> float:
    assert split.gold
    predicted: list[list[Link]] = [[] for _ in split.sources]
    for pair in followed:
        assert pair.attention is not None
        typed = split.gold.sources[pair.line], split.gold.targets[pair.line]
        tokens = split.sources[pair.line], split.targets[pair.line]
        predicted[pair.line] = word_links(pair.attention, alignment, tokenizers, typed, tokens)
    sure, possible = zip(*split.gold.links, strict=True)
    return alignment_scores(predicted, sure, possible)["aer"]


def _sentences(
    split: Split, texts: list[str], followed: list[Followed], decode: ConfigDict
) -> dict[str, Any]:
    """The example depends on the text alone, so every row of a table keeps the same one."""

    def distance(pair: Followed) -> tuple[int, int]:
        sides = split.sources[pair.line], split.targets[pair.line]
        return sum(abs(len(x.split()) - EXAMPLE_WORDS) for x in sides[split.of_files :]), pair.line

    def rounded(values: np.ndarray | None) -> list | None:
        """Downwards, so that a centre stays with its word."""
        return None if values is None else (np.floor(values.astype(float) * 1e4) / 1e4).tolist()

    example = min(followed, key=distance)
    return {
        "sources": split.sources,
        "references": split.targets,
        "hypotheses": texts,
        "bleu_counts": bleu_counts(texts, split.references, decode.bleu_tokenize),
        "example": {
            "line": example.line + 1,
            **{k: rounded(getattr(example, k)) for k in ("log_probs", "attention", "centres")},
        },
    }


def evaluate_again(run: RunFolder, config: ConfigDict, evaluation: str) -> None:
    """Scores a finished run's best checkpoint on the held-out data of `config`, as it decodes."""
    loaded = load_best(run, config.plugin)
    splits = load_held_out_again(config, run.config())
    check_held_out(loaded.engine.task.tokenizers, splits)
    dictionary = run.dictionary() if keeps_its_dictionary(run, config) else make_dictionary(config)
    scores = evaluate(loaded.engine, loaded.weights, config, splits, run, evaluation, dictionary)
    result = run.result() or {}
    result.pop("longer", None)  # other held-out files may have no such split
    if loaded.steps != [(member.result() or {}).get("best_step") for member in loaded.members]:
        result |= {"best_step": loaded.steps[0], "best_was_damaged": True}
    run.write_result(result | scores, evaluation)


def _texts(
    restorer: Restorer, found: list[list[Found]], split: Split, alignment: str | None
) -> list[str]:
    pairs = zip(found, split.sources, strict=True)
    return [restorer.text(hypotheses[0], source, alignment) for hypotheses, source in pairs]
