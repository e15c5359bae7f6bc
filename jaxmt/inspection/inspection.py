"""A run, opened for looking inside. JAX and matplotlib load only for the views that need them."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from jaxmt.config.merging import merge
from jaxmt.config.schema import Config
from jaxmt.config.settings import language_pairs
from jaxmt.inspection import sentences, texts
from jaxmt.inspection.ablation import Ablation, ablate
from jaxmt.inspection.diagnosis import Diagnosis, diagnose
from jaxmt.inspection.difference import Difference, compare
from jaxmt.inspection.divergence import (
    Divergence,
    read_divergence,
    with_first_broken_output,
)
from jaxmt.inspection.head_statistics import HeadStatistics, head_statistics
from jaxmt.inspection.origin import Evidence
from jaxmt.inspection.summary import RunSummary, summarize
from jaxmt.inspection.vectors import nearest_words, principal_components
from jaxmt.inspection.views import View
from jaxmt.inspection.worst_lines import WorstLines, worst_lines
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.checkpoints import DIVERGED
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.records import Json
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.load import PathLike, load
from jaxmt.tasks.multilingual import choose_direction, pair_configs
from jaxmt.tasks.task import task_of
from jaxmt.text.links import Link, Links

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure
    from jaxmt.tasks.evaluators import RestoredModel
    from jaxmt.tasks.probes import Probe
    from jaxmt.tasks.translation.translator import Translator

T = TypeVar("T")

DEV_LINES = 500  # on which a model is measured by default


class Inspection:
    """A run at one of its checkpoints, as `jaxmt.inspect` opens it.

    It only reads the folder, so the run may be training meanwhile.
    """

    def __init__(
        self, run: RunFolder, checkpoint: str | int, plugin: Any = None, to: str | None = None
    ) -> None:
        self._run, self._checkpoint, self._plugin = run, checkpoint, plugin
        self._config = run.config()
        self._noun = task_of(self._config).noun
        run.check_own_weights()
        if to and not traits.is_encoder_decoder(self._config):
            raise InputError(f"{self._noun} does not translate, so it has no target language")
        choose_direction(self._config, to, None)  # This refuses a language that the model lacks.
        pairs = language_pairs(self._config.data)
        # The language pair whose sentences are shown, if the run is multilingual.
        self._pair = next((name for name in pairs if to in (None, pairs[name][1])), "")

    def summary(self, *, weights: bool = True) -> Json:
        """Return the run's config, data, checkpoints, parameters and result, as `inspect --json`
        prints them. With `weights=False`, only metadata is read, and there are no norms."""
        return self.read_summary(weights).to_json()

    def read_summary(self, weights: bool = True) -> RunSummary:
        """Return the run's config, data, checkpoints, parameters and result as a typed record. With
        `weights=False`, only metadata is read, and there are no norms."""
        run, checkpoint = self._run, self._checkpoint
        return run.checkpoints.retry_if_pruned(lambda: summarize(run, checkpoint, weights))

    def weights(self) -> dict[str, np.ndarray]:
        """Return the weights by their dotted names, such as "source_embedder.embedding"."""
        stored = self._run.checkpoints.weights
        return self._at_checkpoint(
            lambda step: {name: x.read() for name, x in stored(step).items()}
        )

    def difference(self, other: "Inspection") -> Json:
        """Return the settings, data and weights in which `other` differs from this checkpoint."""
        if not isinstance(other, Inspection):
            raise InputError(f"`difference` needs an opened run: pass jaxmt.inspect({other!r})")

        return msgspec.to_builtins(self.compare(other))

    def compare(self, other: "Inspection") -> Difference:
        """Return a typed record of how `other` differs in settings, data and weights."""

        def from_step(step: int) -> Difference:
            return other._at_checkpoint(functools.partial(compare, self._run, step, other._run))

        return self._at_checkpoint(from_step)

    def nearest(
        self, word: str, *, side: str = "source", count: int = 10
    ) -> list[tuple[str, float]]:
        """Return the words whose embeddings have the greatest cosine with that of `word`, each
        with its cosine."""
        return self._at_checkpoint(lambda step: nearest_words(self._run, step, word, side, count))

    def plot_curve(self, key: str = "loss") -> "Figure":
        """Plot one value of metrics.jsonl, such as "loss" or "dev_bleu", against the step."""
        from jaxmt.inspection.plots import curves

        if not (drawing := curves.curves({"": [self._run.metrics()]}, key)):
            raise InputError(f"{self._run.path} has logged no {key}")
        return drawing

    def plot_modules(self, key: str = "gradient_norm") -> "Figure":
        """Draw each module's "gradient_norm", "update_ratio" or "weight_size" over training."""
        from jaxmt.inspection.plots.parts import modules_over_time

        if not (drawing := modules_over_time(self._run.module_figures(), key)):
            raise InputError(f"{self._run.path} has logged no figures of its modules")
        return drawing

    def plot_attention(self, source: str, target: str | None = None) -> "Figure":
        """Plot the attention as a heat map, for the translation `target` or else the model's
        own."""
        from jaxmt.inspection.plots.attention import heat_maps

        targets = None if target is None else [target]
        sentences.user_sentences([source], targets)
        if not (drawing := heat_maps({"": self._translator.trace([source], targets)[0]})):
            raise InputError("this model has no attention")
        return drawing

    def plot_sentences(self, lines: Iterable[str]) -> "Figure":
        """Plot the encoder's sentence vectors on their first two principal components."""
        from jaxmt.inspection.plots.attention import sentence_points

        lines = [sentence.source for sentence in sentences.user_sentences(lines, None)]
        vectors = self._translator.sentence_vectors(lines)
        return sentence_points(*principal_components(vectors), lines)

    def ablate(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        sentences: int = DEV_LINES,
        beam: int | None = None,
    ) -> Ablation:
        """Switch off each head and each block in turn, and return what that costs.

        Args:
            sources: The text to measure on, or a language model's lines. By default it is the dev
                set.
            targets: A reference for each source.
            sentences: The most dev lines to use, or 0 for all of them.
            beam: The beam size, if not the run's.
        """
        return ablate(self._probe(self._text(sources, targets, sentences), beam))

    def heads(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        sentences: int = DEV_LINES,
        sure: Sequence[Iterable[Link]] | None = None,
        possible: Sequence[Iterable[Link]] | None = None,
    ) -> HeadStatistics:
        """Return each attention head's entropy and mean offset, and its alignment error rate if
        there are true links.

        `sure` and `possible` are the true links of the given pairs, as `alignment_scores` takes
        them. The other arguments are those of `ablate`.
        """
        if sure is None:
            text = self._text(sources, targets, sentences, with_links=True)
        elif sources is None or len(possible or sure) != len(sure):
            raise InputError("true links need their pairs, and as many possible links as sure ones")
        else:
            both = zip(sure, possible or sure, strict=True)
            links = [Links(set(x), {*x, *y}) for x, y in both]
            text = texts.own_text(self._bilingual_config, sources, targets, links)
        return head_statistics(self._probe(text))

    def diagnose(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        sentences: int = DEV_LINES,
        beam: int | None = None,
    ) -> Diagnosis:
        """Look for the known ways to fail. The arguments are those of `ablate`."""
        return diagnose(self._probe(self._text(sources, targets, sentences), beam))

    def worst(
        self,
        sources: str | Iterable[str] = "dev",
        targets: Iterable[str] | None = None,
        *,
        count: int = 10,
    ) -> WorstLines:
        """Return the `count` lines with the highest loss per token. `sources` is "dev", "train" or
        your own lines."""
        if count < 1:
            raise InputError(f"the count must be at least 1, not {count}")
        if not isinstance(sources, str):
            text = self._text(sources, targets, 0)
        elif sources == "train":
            self._check_can_be_measured()
            text = texts.training_text(self._run, self._config_with_plugin, self._pair)
        elif sources == "dev":
            text = self._text(None, targets, 0)
        else:
            raise InputError(f'give "dev", "train" or a list of lines, not {sources!r}')
        return worst_lines(self._probe(text), text.numbers, count)

    def divergence(self) -> Divergence | None:
        """Return where a diverged run's trouble began and the batch that broke it, or None if the
        run has kept no divergence. If nothing had been growing, the model is run on that batch."""
        from jaxmt.tasks.editing import single_network

        found = read_divergence(self._run)
        if not found or found.origin.evidence is not Evidence.NONE or not found.batch:
            return found
        restored = self._restore(DIVERGED)
        network = single_network(restored.evaluator.engine)
        return with_first_broken_output(found, self._run, network, restored.weights)

    def html(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        nbest: int = 5,
        views: View | Sequence[View] = (),
    ) -> str:
        """Return a self-contained HTML page about the run.

        It shows the `sources` with the model's translations, or with the `targets` if those are
        given. Without any sources it shows dev sentences. `nbest` is the number of translations
        listed for each. `views` are results of `ablate`, `heads`, `diagnose`, `worst` and
        `divergence` to show too.
        """
        from jaxmt.inspection.pages import run_page

        given, views = self._user_sentences(sources, targets), _as_list(views)
        if traits.is_plugin_task(self._config):
            return run_page.render(self._run, self.read_summary(), views=views)
        has_weights = self._run.checkpoints.steps() or self._checkpoint == DIVERGED
        model = self._model if has_weights else None
        if not traits.has_source(self._config):
            return run_page.language_model_page(self._run, self.read_summary(), model, given, views)
        summary, dev = self.read_summary(), sentences.dev_sentences(self._run, self._pair)
        return run_page.encoder_decoder_page(self._run, summary, model, given, dev, nbest, views)

    def save_figures(
        self,
        folder: str | os.PathLike[str],
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        views: View | Sequence[View] = (),
    ) -> None:
        """Write every training curve as a PDF and a PNG file, with the heat maps and the vectors
        of the `sources`, and the map of any ablation among the `views`. Without any sources, dev
        sentences are drawn."""
        from jaxmt.inspection.plots import curves, figures, parts
        from jaxmt.inspection.plots.attention import heat_maps

        given, lines = self._user_sentences(sources, targets), self._run.metrics()
        folder, views = figures_folder(folder), _as_list(views)
        drawn = {key: curves.curves({"": [lines]}, key) for key in curves.labels(lines)}
        modules = self._run.module_figures()
        drawn |= {f"modules-{x}": parts.modules_over_time(modules, x) for x in parts.MODULE_LABELS}
        drawn["ablation"] = next((x.plot() for x in views if isinstance(x, Ablation)), None)
        written = WrittenFiles(folder)
        saved = figures.save_for_paper(drawn, written)
        if not traits.is_encoder_decoder(self._config):
            if (given and not views) or not saved:
                raise InputError(
                    f"the only figures of {self._noun} are its training curves and an ablation"
                )
        elif shown := given or sentences.dev_sentences(self._run, self._pair):
            traced = shown[: sentences.TRACED if given else sentences.DEV_TRACED]
            forced = None if targets is None else [x.target or "" for x in traced]
            traces = self._translator.trace([x.source for x in traced], forced)
            for (line, *_), trace in zip(traced, traces, strict=True):
                figures.save_for_paper({f"attention-{line}": heat_maps({"": trace})}, written)
            vectors = self.plot_sentences(x.source for x in shown)
            figures.save_for_paper({"sentences": vectors}, written)
        elif not saved:
            raise InputError(f"{self._run.path} has no curves to draw; give sentences with --input")

    def _user_sentences(
        self, sources: Iterable[str] | None, targets: Iterable[str] | None
    ) -> list[sentences.Sentence]:
        """Return the given sentences with their line numbers, or none if `sources` is None. Refuse
        sources or targets that this kind of model cannot show."""
        if sources is None and targets is not None:
            raise InputError("targets were given without sources: give both")
        if targets is not None and not traits.is_encoder_decoder(self._config):
            raise InputError(
                f"{self._noun} does not translate: give only sentences, without targets"
            )
        if sources is not None and traits.is_plugin_task(self._config):
            raise InputError(f"the page of {self._noun} shows no sentences")
        return [] if sources is None else sentences.user_sentences(sources, targets)

    def _check_can_be_measured(self) -> None:
        if traits.is_plugin_task(self._config) or traits.is_ngram_model(self._config):
            raise InputError(
                "only a neural encoder-decoder or language model can be measured in this way"
            )

    def _text(
        self,
        sources: Iterable[str] | None,
        targets: Iterable[str] | None,
        most: int,
        with_links: bool = False,
    ) -> texts.NumberedText:
        """Return the user's lines or, if there are none, at most `most` of the dev set."""
        self._check_can_be_measured()
        if sources is not None:
            return texts.own_text(self._bilingual_config, sources, targets)
        if targets is not None:
            raise InputError("targets were given without sources: give both")
        if not isinstance(most, int) or most < 0:
            raise InputError(f"the number of sentences must be whole and at least 0, not {most}")
        return texts.dev_text(self._run, self._pair, most, with_links)

    @property
    def _config_with_plugin(self) -> Config:
        return merge(self._config, {"plugin": self._plugin or ""})

    @property
    def _bilingual_config(self) -> Config:
        """The run's config, which in a multilingual run is that of the inspected language pair."""
        config = self._config_with_plugin
        return pair_configs(config)[self._pair] if self._pair else config

    @functools.cached_property
    def _restored(self) -> "RestoredModel":
        """The engine and the weights at the checkpoint, which all measurements share."""
        return self._run.checkpoints.retry_if_pruned(lambda: self._restore(self._checkpoint))

    def _restore(self, checkpoint: str | int) -> "RestoredModel":
        config = self._config_with_plugin
        return task_of(config).evaluator.restore(config, self._run, checkpoint)

    def _probe(self, text: texts.NumberedText, beam: int | None = None) -> "Probe":
        """Return the model together with the text, and with any `beam` in place of the run's."""
        from jaxmt.tasks.probes import LanguageProbe, TranslationProbe

        config, engine = self._bilingual_config, self._restored.evaluator.engine
        config = config if beam is None else merge(config, {"decode.beam_size": beam})
        engine = engine.for_direction(config) if self._pair else engine
        kind = TranslationProbe if traits.has_source(config) else LanguageProbe
        return kind(self._run, config, engine, self._restored.weights, text.split)

    @property
    def _translator(self) -> "Translator":
        """The loaded model, which is refused unless it is an encoder-decoder."""
        if not traits.is_encoder_decoder(self._config):
            raise InputError(
                f"{self._noun} has no encoder, so it has no source attention or sentence vectors"
            )
        return self._model

    @functools.cached_property
    def _model(self) -> Any:
        """The model at the checkpoint, which is loaded on first use."""
        model = self._run.checkpoints.retry_if_pruned(
            lambda: load(self._run.path, self._checkpoint, plugin=self._plugin)
        )
        return model.to(self._pair.partition("-")[2]) if self._pair else model

    def _at_checkpoint(self, read: Callable[[int], T]) -> T:
        """Return `read(step)` for the inspected checkpoint. If training deletes that checkpoint
        meanwhile, look up "best" or "latest" anew and try again."""
        stored = self._run.checkpoints
        return stored.retry_if_pruned(lambda: read(stored.find(self._checkpoint, "weights")))


def figures_folder(folder: str | os.PathLike[str]) -> Path:
    """Return the path of a folder for figures, and refuse one that cannot take them."""
    path = expand_user(folder)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is not a folder")
    check_is_free(path / "loss.pdf")
    return path


def _as_list(views: View | Sequence[View]) -> list[View]:
    return list(views) if isinstance(views, Iterable) else [views]


def inspect(
    run: str | os.PathLike[str],
    checkpoint: str | int = "best",
    *,
    plugin: PathLike | Sequence[PathLike] | None = None,
    to: str | None = None,
) -> Inspection:
    """Open a run folder or an export at its "best" or "latest" checkpoint, or at a step.

    `to` is the language that a multilingual model translates into, by default its first pair's.
    """
    return Inspection(RunFolder(run), checkpoint, plugin, to)
