"""A run, opened for looking inside. JAX and matplotlib load only for the views that need them."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from jaxmt.config.settings import language_pairs
from jaxmt.inspection import sentences
from jaxmt.inspection.difference import Difference, compare
from jaxmt.inspection.summary import RunSummary, summarize
from jaxmt.inspection.vectors import nearest_words, principal_components
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.records import Json
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.load import PathLike, load
from jaxmt.tasks.multilingual import choose_direction
from jaxmt.tasks.task import task_of

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure
    from jaxmt.tasks.translation.translator import Translator

T = TypeVar("T")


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

    def html(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        nbest: int = 5,
    ) -> str:
        """Return a self-contained HTML page about the run.

        It shows the `sources` with the model's translations, or with the `targets` if those are
        given. Without any sources it shows dev sentences. `nbest` is the number of translations
        listed for each.
        """
        from jaxmt.inspection.pages import run_page

        given = self._user_sentences(sources, targets)
        if traits.is_plugin_task(self._config):
            return run_page.render(self._run, self.read_summary())
        model = self._model if self._run.checkpoints.steps() else None
        if not traits.has_source(self._config):
            return run_page.language_model_page(self._run, self.read_summary(), model, given)
        summary, dev = self.read_summary(), sentences.dev_sentences(self._run, self._pair)
        return run_page.encoder_decoder_page(self._run, summary, model, given, dev, nbest)

    def save_figures(
        self,
        folder: str | os.PathLike[str],
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
    ) -> None:
        """Write every training curve as a PDF and a PNG file, with the heat maps and the vectors
        of the `sources`. Without any sources, dev sentences are drawn."""
        from jaxmt.inspection.plots import curves, figures
        from jaxmt.inspection.plots.attention import heat_maps

        given, lines, folder = (
            self._user_sentences(sources, targets),
            self._run.metrics(),
            expand_user(folder),
        )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        drawn = {key: curves.curves({"": [lines]}, key) for key in curves.labels(lines)}
        check_is_free(folder / "loss.pdf")
        written = WrittenFiles(folder)
        saved = figures.save_for_paper(drawn, written)
        if not traits.is_encoder_decoder(self._config):
            if given or not saved:
                raise InputError(f"the only figures of {self._noun} are its training curves")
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
