"""The scores of a table row: perplexity, and BLEU before and after replacing unknown words."""

import math
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxmt.data.corpora import Split
from jaxmt.devices import Devices
from jaxmt.inference.engine import Engine, Found
from jaxmt.metrics.translation import bleu, translation_scores
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation import TranslationTask, Weights
from jaxmt.tasks.translation_data import load_held_out


def default_alignment(config: ConfigDict) -> str | None:
    """Without dev data to choose on, Luong et al.'s rule: the step that reads a word aligns it,
    except under location scores."""
    if config.model.attention.window == "none":
        return None
    if config.decode.alignment != "auto":
        return config.decode.alignment
    return "emit" if config.model.attention.score == "location" else "read"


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
    alignment = default_alignment(config)
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for name in [name for name in result if name in splits]:
        split = splits[name]
        forced, cut = engine.force(weights, split.sources, split.targets, decode.batch_size)
        found = engine.search(weights, split.sources, decode)
        texts = _texts(engine, found, split, None)
        run.write_hypotheses(name, texts, evaluation)
        result[name] = {
            "data": split.identity().describe(),
            "perplexity": forced.perplexity,
            "tokens": forced.tokens,
            **translation_scores(texts, split.references, decode.bleu_tokenize),
            "bleu_replaced": None,
            "window_cut": cut if config.model.attention.window.startswith("local") else None,
        }
        if alignment:
            choosing = name == "dev" and decode.alignment == "auto"
            options = [alignment, "emit", "read"] if choosing else [alignment]
            replaced = {option: _texts(engine, found, split, option) for option in options}
            scores = {
                option: bleu(lines, split.references, decode.bleu_tokenize)[0]
                for option, lines in replaced.items()
            }
            alignment = max(scores, key=scores.__getitem__)
            result[name]["bleu_replaced"] = scores[alignment]
            run.write_hypotheses(f"{name}.replaced", replaced[alignment], evaluation)
    return {**result, "alignment": alignment, "decode": decode.to_dict()}


def open_run(run: RunFolder, step: int) -> tuple[Engine, Weights]:
    engine = Engine(TranslationTask(run.config(), run.tokenizers()), Devices())
    weights = run.checkpoints.restore(step, "weights", engine.task.weight_shapes)
    return engine, jax.device_put(weights)


def evaluate_again(run: RunFolder, config: ConfigDict, evaluation: str) -> None:
    """Scores a finished run's best checkpoint on the held-out data of `config`, as it decodes."""
    step = run.checkpoints.find("best")
    engine, weights = open_run(run, step)
    scores = evaluate(engine, weights, config, load_held_out(config), run, evaluation)
    result = run.result() or {}
    if step != result["best_step"]:
        result |= {"best_step": step, "best_was_damaged": True}
    run.write_result(result | scores, evaluation)


def _texts(
    engine: Engine, found: list[list[Found]], split: Split, alignment: str | None
) -> list[str]:
    pairs = zip(found, split.sources, strict=True)
    return [engine.text(hypotheses[0], source, alignment) for hypotheses, source in pairs]
