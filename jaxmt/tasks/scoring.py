"""Finding a metric by its name, whether it is jaxmt's or a plugin's, and scoring a run with one."""

import dataclasses
import functools
import importlib.metadata
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence

from jaxmt.config import plugins
from jaxmt.config.merging import is_option, merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.metrics import applications, learned, translation
from jaxmt.metrics.metric import Metric, Outputs, Score, Scores, mean_score, values_of
from jaxmt.metrics.preparation import prepare
from jaxmt.runtime.digests import digest_file, digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.opened import PluginFiles
from jaxmt.text import scripts

METRIC_NAMES = *translation.LABELS, *applications.METRICS, *learned.PACKAGES
_SLOT = "decode.metric"
# A plugin's score cannot have one of these names, because a report has such a column already.
_RESERVED_NAMES = {
    *("bleu", "chrf", "aer", "perplexity", "row", "seeds", "split", "dev", "cut", "paper"),
    *("word_perplexity", "unknown_share", "bleu_replaced", "window_cut", "longer"),
    *("unit", "normalization", "frequency_unit", "reached_limit"),
}


def check_metric_name(name: str) -> None:
    """Refuse a value of --metric that can name no metric. This loads nothing."""
    if name not in METRIC_NAMES and not name.startswith((PLUGIN, "comet:", "bertscore:")):
        raise InputError(
            f"the metric must be one of {', '.join(METRIC_NAMES)} or {PLUGIN}NAME, not {name!r}"
        )


def find_metric(name: str, plugin: PluginFiles = None) -> Metric:
    """Return the metric that a value of --metric names.

    "plugin:NAME" is looked up in the `plugin` files, and gets the options that they declare.
    """
    check_metric_name(name)
    if name in translation.LABELS:
        score = functools.partial(translation.translation_score, name)
        return Metric(name, _for_each(score), importlib.metadata.version("sacrebleu"))
    if name in applications.METRICS:
        return Metric(name, _for_each(applications.METRICS[name].score), applications.VERSION)
    if not name.startswith(PLUGIN):
        return learned.learned_metric(name)

    if not (files := merge({"plugin": plugin or ""}).plugin):
        raise InputError(f"give the file that defines {name} with --plugin=FILE")
    plugins.read.cache_clear()  # The file may have been edited since this process last ran it.
    config = merge(plugins.declared_options(files) | {"plugin": files, _SLOT: name})
    plugins.check(config, [_SLOT])
    version = _plugin_version(config)

    def score_with_plugin(outputs: Outputs) -> Scores:
        with plugins.running_part(config, _SLOT):
            result = _call_plugin(config, outputs)
        by_name = _plugin_scores(config, result, len(outputs.hypotheses))
        signature = f"{name}|code:{version}"
        return {key: dataclasses.replace(x, signature=signature) for key, x in by_name.items()}

    sources = inspect.signature(plugins.find(config, _SLOT)).parameters.get("sources")
    needs_sources = sources is not None and sources.default is sources.empty
    return Metric(name, _for_each(score_with_plugin), version, needs_sources)


def _for_each(score: Callable[[Outputs], Scores]) -> Callable[[Sequence[Outputs]], list[Scores]]:
    """Turn a function that scores one system into one that scores several."""
    return lambda systems: list(map(score, systems))


def _plugin_version(config: Config) -> str:
    """Return a short digest of a plugin metric's code, its options and the files it declares."""
    options = {
        key: repr(value)
        for key, value in config.flat.items()
        if is_option(key) and plugins.reads_option(config, key, [_SLOT])
    }
    files = list(map(digest_file, plugins.declared_files(config, [_SLOT]).values()))
    return digest_json([plugins.hashes(config, [_SLOT]), options, files])[:12]


def _call_plugin(config: Config, outputs: Outputs) -> object:
    """Return what the plugin's metric makes of the outputs. Like every other metric, it is given
    whole words with composed accents."""
    text = prepare(outputs.hypotheses, outputs.references)
    given = {"sources": scripts.plain(outputs.sources)} if outputs.sources else {}
    return plugins.make(config, _SLOT, **given)(text.hypotheses, text.targets)


def _plugin_scores(config: Config, result: object, lines: int) -> Scores:
    """Return a plugin metric's `result` for this many lines as scores. It must be a finite number,
    one such number for each line, or a dictionary of either."""
    metric, lower = config.decode.metric, bool(lower_is_better(config))
    by_name = result if isinstance(result, Mapping) and result else None
    found = {}
    for name, value in (by_name or {metric.removeprefix(PLUGIN): result}).items():
        if not str(name).isidentifier() or name.lower() in _RESERVED_NAMES:
            raise InputError(
                f"{metric} cannot call a score {name!r}: choose a single word that is not a column "
                "of jaxmt's reports already"
            )
        is_by_line = isinstance(value := _as_python(value), list | tuple)
        values = list(map(_as_python, value)) if isinstance(value, list | tuple) else [value]
        floats = [float(x) for x in values if isinstance(x, numbers.Real)]
        if len(floats) < len(values):
            raise InputError(
                f"{metric} must give a number, a number for each line, or a dictionary of either, "
                f"not {result!r:.200}"
            )
        if is_by_line and len(floats) != lines:
            raise InputError(f"{metric} gave {len(floats):,} scores for {lines:,} lines")
        if unusable := [x for x in floats if not math.isfinite(x)]:
            raise InputError(
                f"{metric} gave {unusable[0]} for {name}, which cannot be ranked: make it "
                "return a finite number for any outputs, even empty ones"
            )
        whole = Score(value=floats[0], lower_is_better=lower)
        found[name] = mean_score(floats, lower) if is_by_line else whole
    return found


def _as_python(value: object) -> object:
    """Return an array or scalar of NumPy, JAX or PyTorch as a list or number of Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def run_scores(
    config: Config,
    hypotheses: Sequence[str],
    references: Sequence[str],
    sources: Sequence[str] | None = None,
) -> Scores:
    """Return the scores of decode.metric by name. The first of them ranks models."""
    outputs = Outputs(hypotheses, [references], sources)
    if config.decode.metric.startswith(PLUGIN):
        return _plugin_scores(config, _call_plugin(config, outputs), len(hypotheses))
    return applications.METRICS[config.decode.metric].score(outputs)


def scores(
    config: Config,
    hypotheses: Sequence[str],
    references: Sequence[str],
    sources: Sequence[str] | None = None,
) -> dict[str, float]:
    """Return the values of decode.metric's scores by name."""
    return values_of(run_scores(config, hypotheses, references, sources))


def main_score(
    config: Config, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str]
) -> float:
    """Return the first of decode.metric's scores, which is the one that ranks models."""
    return next(iter(scores(config, hypotheses, references, sources).values()))


def lower_is_better(config: Config) -> bool | None:
    """Return whether a plugin's metric is an error to minimise, or None for a metric of jaxmt's.

    A run stores the answer, so that its scores can be ranked without the plugin's code.
    """
    if not config.decode.metric.startswith(PLUGIN):
        return None
    metric = plugins.find(config, _SLOT)
    if isinstance(metric, type):  # The attribute may be set when the class is instantiated.
        metric = plugins.make(config, _SLOT, sources=[])
    return bool(getattr(metric, "lower_is_better", False))
