"""The scores of a table row: perplexity, BLEU before and after replacing unknown words, and AER."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.config.schema import Config, DecodeConfig
from jaxmt.data.splits import Split
from jaxmt.inference.length_limit import REACHED_LIMIT
from jaxmt.inference.results import ForcedPair, totals
from jaxmt.metrics.alignment import alignment_scores
from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.translation import LABELS
from jaxmt.metrics.words import word_scores
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import scoring
from jaxmt.tasks.translation.engine import Engine, Weights
from jaxmt.tasks.translation.inputs import Sentences, moses_tokenized
from jaxmt.tasks.translation.loading import translation
from jaxmt.tasks.translation.postprocess import Postprocessor
from jaxmt.tasks.translation.scorer import Outputs, Scorer
from jaxmt.tasks.translation.traces import word_links
from jaxmt.text import paragraphs
from jaxmt.text.dictionaries import Dictionary
from jaxmt.text.links import Link

# The length of the sentence whose attention is kept for the report: longer than a narrow window,
# and short enough to read.
EXAMPLE_WORDS = 16


class _Search:
    """The best translation of each sentence of a split. Lines are split as `translate` does it."""

    def __init__(
        self,
        engine: Engine,
        weights: Weights,
        config: Config,
        decode: DecodeConfig,
        split: Split,
        dictionary: Dictionary,
    ) -> None:
        task, tokenizers = translation(config), engine.network.tokenizers
        lines = (split.untouched or split).sources
        self._sentences = Sentences(task, lines, [decode.split_sentences] * len(lines))
        self._postprocessor = Postprocessor(tokenizers, dictionary)
        parts, self._sources = self._sentences.by_line(self._sentences.texts), list[str]()
        for own, as_read in zip(parts, split.sources, strict=True):
            if len(own) == 1:
                own = [as_read]
            elif task.needs_moses(0):
                own = moses_tokenized(task, tokenizers, own, side=0)
            self._sources += own
        self._found = [best for best, *_ in engine.search(weights, self._sources, decode)]
        cut_off = self._sentences.by_line(x.reached_limit for x in self._found)
        self.split_lines = sum(len(own) > 1 for own in parts)
        self.reached_limit = sum(map(any, cut_off))

    def outputs(self, alignment: str | None = None) -> Outputs:
        """Given an `alignment`, unknown words are replaced by that step's attention."""
        pairs = zip(self._found, self._sources, strict=True)
        return self._sentences.by_line(self._postprocessor.text(*x, alignment) for x in pairs)


def dev_scores(
    engine: Engine, weights: Weights, dev: Split, dictionary: Dictionary
) -> dict[str, float]:
    """The quick scores that follow training."""
    config = engine.network.config
    forced, _ = engine.force(weights, dev.sources, dev.targets, config.decode.batch_size)
    scores = {"perplexity": forced.perplexity}
    beam_size = config.train.dev_beam_size or int(config.train.best_metric != "perplexity")
    if beam_size and math.isfinite(forced.perplexity):
        decode = dataclasses.replace(config.decode, beam_size=beam_size, mbr="none")
        search = _Search(engine, weights, config, decode, dev, dictionary)
        scorer, best = Scorer(config, dev), config.train.best_metric
        if decode.replace_unk and (steps := _candidates(config)):
            outputs = _best_replaced(search, steps, scorer)[1]
        else:
            outputs = search.outputs()
        if decode.metric not in METRICS:
            scores["bleu"] = scorer.score("bleu", outputs)
        if best in LABELS and best not in scores:
            scores[best] = scorer.score(best, outputs)
        if decode.metric != "bleu":
            texts = list(map(paragraphs.joined, outputs))
            scores["score"] = next(iter(scoring.scores(config, texts, dev.targets).values()))
    return scores


def evaluate(
    engine: Engine,
    weights: Weights,
    config: Config,
    splits: dict[str, Split],
    run: RunFolder,
    evaluation: str = "",
    dictionary: Dictionary | None = None,
) -> dict[str, Any]:
    """Scores the dev split, then the test splits, and saves their hypotheses in the run."""
    task = translation(config)
    decode, tokenizers, counts = config.decode, engine.network.tokenizers, run.word_counts()
    alignment, for_links, speed = task.default_alignment(), None, None
    candidates = _candidates(config)
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for name, split in splits.items():
        scorer = Scorer(config, split)
        forced_pairs = list(
            engine.force_decode(weights, split.sources, split.targets, decode.batch_size)
        )
        forced, cut = totals(forced_pairs, split.targets, config.model.output == "class")
        started = time.perf_counter()
        search = _Search(engine, weights, config, decode, split, dictionary or {})
        speed = len(split.sources) / (time.perf_counter() - started)
        outputs, replaced_bleu, aer = search.outputs(), None, None
        if alignment and candidates:
            others = candidates if name == "dev" else []
            steps = others or [alignment]
            alignment, replaced, score = _best_replaced(search, steps, scorer)
            replaced_bleu = score if config.model.speller == "none" else None
            run.write_hypotheses(f"{name}.replaced", scorer.lines(replaced), evaluation)
            outputs = replaced if decode.replace_unk else outputs
            if split.gold:
                errors = {
                    x: _aer(split, forced_pairs, x, tokenizers)
                    for x in [for_links or alignment, *others]
                }
                for_links = min(errors, key=errors.__getitem__)
                aer = errors[for_links]
        texts = list(map(paragraphs.joined, outputs))
        run.write_hypotheses(name, scorer.lines(outputs), evaluation)
        run.write_sentences(name, _sentences(split, outputs, forced_pairs, scorer), evaluation)
        result[name] = {
            "data": split.identity().describe(),
            "perplexity": forced.perplexity,
            "tokens": forced.tokens,
            "word_perplexity": per_word if (per_word := forced.word_perplexity) < 1e100 else None,
            **scorer.scores(outputs),
            "bleu_replaced": replaced_bleu,
            "window_cut": None if config.model.attention.window in ("none", "global") else cut,
            "aer": aer,
            **word_scores(texts, split.targets, counts or {}),
            "unit": forced.unit,
            "split_lines": search.split_lines,
            REACHED_LIMIT: search.reached_limit,
        }
        if decode.metric != "bleu":
            result[name] |= task.own_scores(run, split, texts)
    chosen = {"alignment": alignment, "link_alignment": for_links or alignment}
    settings = decode.to_dict() | {"dictionary": Path(decode.dictionary).name}
    result |= scoring.direction(config)
    return {**result, **chosen, "decode": settings, "sentences_per_second": speed}


def _candidates(config: Config) -> list[str]:
    """The steps whose attention may replace unknown words, with the default first."""
    task = translation(config)
    if not (task.links_words and (default := task.default_alignment())):
        return []
    return [default, *{"emit", "read"} - {default}] if task.chooses_alignment else [default]


def _best_replaced(search: _Search, steps: list[str], scorer: Scorer) -> tuple[str, Outputs, float]:
    """The first of `steps` whose replacements have the best BLEU, its lines, and that BLEU."""
    replaced = {step: search.outputs(step) for step in steps}
    scores = {x: scorer.score("bleu", replaced[x]) for x in steps}
    best = max(scores, key=scores.__getitem__)
    return best, replaced[best], scores[best]


def _aer(
    split: Split, forced_pairs: list[ForcedPair], alignment: str, tokenizers: Tokenizers
) -> float:
    assert split.gold
    predicted: list[list[Link]] = [[] for _ in split.sources]
    for pair in forced_pairs:
        assert pair.attention is not None
        typed = split.gold.sources[pair.line], split.gold.targets[pair.line]
        tokens = split.sources[pair.line], split.targets[pair.line]
        predicted[pair.line] = word_links(pair.attention, alignment, tokenizers, typed, tokens)
    sure, possible = zip(*split.gold.links, strict=True)
    return alignment_scores(predicted, sure, possible)["aer"]


def _sentences(
    split: Split, outputs: Outputs, forced_pairs: list[ForcedPair], scorer: Scorer
) -> dict[str, Any]:
    """The example depends on the text alone, so every row of a table keeps the same one."""

    def distance(pair: ForcedPair) -> tuple[int, int]:
        sides = split.sources[pair.line], split.targets[pair.line]
        return sum(abs(len(x.split()) - EXAMPLE_WORDS) for x in sides[split.of_files :]), pair.line

    def rounded(values: np.ndarray | None) -> list | None:
        """Downwards, so that a centre stays with its word."""
        return None if values is None else (np.floor(values.astype(float) * 1e4) / 1e4).tolist()

    example = min(forced_pairs, key=distance)
    return {
        "sources": split.sources,
        "references": split.targets,
        "hypotheses": list(map(paragraphs.joined, outputs)),
        "bleu_counts": scorer.bleu_counts(outputs),
        "example": {
            "line": example.line + 1,
            **{k: rounded(getattr(example, k)) for k in ("log_probs", "attention", "centres")},
        },
    }
