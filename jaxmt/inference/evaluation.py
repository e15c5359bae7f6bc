"""The scores of a table row: perplexity, BLEU before and after replacing unknown words, and AER."""

import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.data.corpora import Split
from jaxmt.inference.engine import Engine, Followed, Found, Weights, totals
from jaxmt.inference.loading import Loaded, default_alignment
from jaxmt.inference.traces import links
from jaxmt.metrics.alignment import alignment_scores
from jaxmt.metrics.sentences import bleu_counts
from jaxmt.metrics.translation import bleu, translation_scores
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation_data import load_held_out_again
from jaxmt.text.links import Link, between_words

# The length of the sentence whose attention is kept for the report: longer than a narrow window,
# and short enough to read.
EXAMPLE_WORDS = 16


def dev_scores(engine: Engine, weights: Weights, dev: Split) -> dict[str, float]:
    """The quick scores that follow training."""
    config = engine.task.config
    forced, _ = engine.force(weights, dev.sources, dev.targets, config.decode.batch_size)
    scores = {"perplexity": forced.perplexity}
    beam_size = config.train.dev_beam_size or int(config.train.best_metric == "bleu")
    if beam_size and math.isfinite(forced.perplexity):
        decode = ConfigDict({**config.decode, "beam_size": beam_size})
        texts = _texts(engine, engine.search(weights, dev.sources, decode), dev, None)
        scores["bleu"] = bleu(texts, dev.references, decode.bleu_tokenize)[0]
    return scores


def evaluate(
    engine: Engine,
    weights: Weights,
    config: ConfigDict,
    splits: dict[str, Split],
    run: RunFolder,
    evaluation: str = "",
) -> dict[str, Any]:
    """Scores the dev split, then the test split, and saves their hypotheses in the run."""
    decode = config.decode
    alignment, for_links = default_alignment(config), None
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for name in [name for name in result if name in splits]:
        split = splits[name]
        followed = list(engine.follow(weights, split.sources, split.targets, decode.batch_size))
        forced, cut = totals(followed, len(split.sources))
        found = engine.search(weights, split.sources, decode)
        texts, replaced_bleu, aer = _texts(engine, found, split, None), None, None
        if alignment:
            others = ["emit", "read"] if name == "dev" and decode.alignment == "auto" else []
            replaced = {x: _texts(engine, found, split, x) for x in [alignment, *others]}
            scores = {
                option: bleu(lines, split.references, decode.bleu_tokenize)[0]
                for option, lines in replaced.items()
            }
            alignment = max(scores, key=scores.__getitem__)
            replaced_bleu = scores[alignment]
            run.write_hypotheses(f"{name}.replaced", replaced[alignment], evaluation)
            texts = replaced[alignment] if decode.replace_unk else texts
            if split.gold:
                errors = {x: _aer(split, followed, x) for x in [for_links or alignment, *others]}
                for_links = min(errors, key=errors.__getitem__)
                aer = errors[for_links]
        run.write_hypotheses(name, texts, evaluation)
        run.write_sentences(name, _sentences(split, texts, followed, decode), evaluation)
        result[name] = {
            "data": split.identity().describe(),
            "perplexity": forced.perplexity,
            "tokens": forced.tokens,
            **translation_scores(texts, split.references, decode.bleu_tokenize),
            "bleu_replaced": replaced_bleu,
            "window_cut": None if config.model.attention.window in ("none", "global") else cut,
            "aer": aer,
        }
    chosen = {"alignment": alignment, "link_alignment": for_links or alignment}
    return {**result, **chosen, "decode": decode.to_dict()}


def _aer(split: Split, followed: list[Followed], alignment: str) -> float:
    assert split.gold
    predicted: list[list[Link]] = [[] for _ in split.sources]
    for pair in followed:
        assert pair.attention is not None
        typed = split.gold.sources[pair.line], split.gold.targets[pair.line]
        tokens = split.sources[pair.line], split.targets[pair.line]
        predicted[pair.line] = between_words(links(pair.attention, alignment), typed, tokens)
    sure, possible = zip(*split.gold.links, strict=True)
    return alignment_scores(predicted, sure, possible)["aer"]


def _sentences(
    split: Split, texts: list[str], followed: list[Followed], decode: ConfigDict
) -> dict[str, Any]:
    """The example depends on the text alone, so every row of a table keeps the same one."""

    def distance(pair: Followed) -> tuple[int, int]:
        sides = split.sources[pair.line], split.targets[pair.line]
        return sum(abs(len(line.split()) - EXAMPLE_WORDS) for line in sides), pair.line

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
    loaded = Loaded([run], "best", config.plugin)
    splits = load_held_out_again(config, run.config())
    scores = evaluate(loaded.engine, loaded.weights, config, splits, run, evaluation)
    result = run.result() or {}
    if loaded.steps != [(member.result() or {}).get("best_step") for member in loaded.members]:
        result |= {"best_step": loaded.steps[0], "best_was_damaged": True}
    run.write_result(result | scores, evaluation)


def _texts(
    engine: Engine, found: list[list[Found]], split: Split, alignment: str | None
) -> list[str]:
    pairs = zip(found, split.sources, strict=True)
    return [engine.text(hypotheses[0], source, alignment) for hypotheses, source in pairs]
