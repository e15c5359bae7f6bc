"""A run, opened for looking inside. JAX and matplotlib load only for the views that need them."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxmt.inspection import run_summary, sentences
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.paths import expanded
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.load import Place, load
from jaxmt.tasks.task import task_of

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure
    from jaxmt.tasks.translation.translator import Translator

T = TypeVar("T")


class Inspection:
    """What `inspect` returns. It only reads, so the run may be training meanwhile."""

    def __init__(self, run: RunFolder, checkpoint: str | int, plugin: Any = None) -> None:
        self._run, self._checkpoint, self._plugin = run, checkpoint, plugin
        self._task = task_of(run.config())
        run.check_own_weights()

    def summary(self, *, weights: bool = True) -> dict[str, Any]:
        """The config, data, checkpoints and parameters. Without `weights` it reads only metadata,
        and gives no norms."""
        run = self._run
        return run.checkpoints.steadily(lambda: run_summary.summary(run, self._checkpoint, weights))

    def weights(self) -> dict[str, np.ndarray]:
        """By dotted name, such as "source_embedder.embedding"."""
        stored = self._run.checkpoints.weights
        return self._at(lambda step: {name: x.read() for name, x in stored(step).items()})

    def difference(self, other: "Inspection") -> dict[str, Any]:
        """The settings, data and weights in which `other` differs from this."""
        if not isinstance(other, Inspection):
            raise InputError(f"give another inspection, such as jaxmt.inspect({other!r})")

        def between(mine: int) -> dict[str, Any]:
            return other._at(
                lambda step: run_summary.difference((self._run, mine), (other._run, step))
            )

        return self._at(between)

    def nearest(
        self, word: str, *, side: str = "source", count: int = 10
    ) -> list[tuple[str, float]]:
        """The words whose embeddings have the greatest cosine with this one's."""
        return self._at(lambda step: run_summary.nearest(self._run, step, word, side, count))

    def plot_curve(self, key: str = "loss") -> "Figure":
        """One figure of metrics.jsonl against the step."""
        from jaxmt.inspection.plots import curves

        if not (drawing := curves.curves({"": [self._run.metrics()]}, key)):
            raise InputError(f"{self._run.path} has logged no {key}")
        return drawing

    def plot_attention(self, source: str, target: str | None = None) -> "Figure":
        """The heat map along `target`, or along the model's own translation."""
        from jaxmt.inspection.plots.sentences import attention

        targets = None if target is None else [target]
        sentences.given([source], targets)
        if not (drawing := attention({"": self._translator.trace([source], targets)[0]})):
            raise InputError("this model has no attention")
        return drawing

    def plot_sentences(self, lines: Iterable[str]) -> "Figure":
        """The encoder's sentence vectors on their first two principal components."""
        from jaxmt.inspection.plots.sentences import points

        lines = [sentence.source for sentence in sentences.given(lines, None)]
        vectors = self._translator.sentence_vectors(lines)
        return points(*run_summary.principal_components(vectors), lines)

    def html(
        self,
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        *,
        nbest: int = 5,
    ) -> str:
        """A self-contained page. The sources are translated, or forced through the targets."""
        from jaxmt.inspection.pages.any_run import page
        from jaxmt.inspection.pages.language_page import language_page
        from jaxmt.inspection.pages.run_page import run_page

        own = self._own(sources, targets)
        if self._task.page == "curves":
            return page(self._run, self.summary())
        model = self._opened if self._run.checkpoints.steps() else None
        if self._task.page == "token_probabilities":
            return language_page(self._run, self.summary(), model, own)
        return run_page(self._run, self.summary(), model, own, nbest)

    def save_figures(
        self,
        folder: str | os.PathLike[str],
        sources: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
    ) -> None:
        """As PDF and PNG: every curve, and the heat maps and vectors of the sources or, without
        any, of dev sentences."""
        from jaxmt.inspection.plots import curves, figures
        from jaxmt.inspection.plots.sentences import attention

        own, lines, folder = self._own(sources, targets), self._run.metrics(), expanded(folder)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        drawn = {key: curves.curves({"": [lines]}, key) for key in curves.labels(lines)}
        check_is_free(folder / "loss.pdf")
        written = WrittenFiles(folder)
        saved = figures.save_for_paper(drawn, written)
        if self._task.page != "attention":
            if own or not saved:
                raise InputError(f"the only figures of {self._task.noun} are its training curves")
        elif shown := own or sentences.dev_sentences(self._run):
            traced = shown[: sentences.TRACED if own else sentences.DEV_TRACED]
            forced = None if targets is None else [x.target or "" for x in traced]
            traces = self._translator.trace([x.source for x in traced], forced)
            for (line, *_), trace in zip(traced, traces, strict=True):
                figures.save_for_paper({f"attention-{line}": attention({"": trace})}, written)
            vectors = self.plot_sentences(x.source for x in shown)
            figures.save_for_paper({"sentences": vectors}, written)
        elif not saved:
            raise InputError(f"{self._run.path} has no curves to draw; give sentences with --input")

    def _own(self, sources: Iterable[str] | None, targets: Iterable[str] | None) -> list:
        """The user's sentences."""
        if sources is None and targets is not None:
            raise InputError("targets need their sources")
        if targets is not None and self._task.page != "attention":
            raise InputError(f"{self._task.noun} takes sentences, and no translations of them")
        if sources is not None and self._task.page == "curves":
            raise InputError(f"the page of {self._task.noun} shows no sentences")
        return [] if sources is None else sentences.given(sources, targets)

    @property
    def _translator(self) -> "Translator":
        if self._task.page != "attention":
            raise InputError(f"{self._task.noun} has no encoder, and no attention to one, to show")
        return self._opened

    @functools.cached_property
    def _opened(self) -> Any:
        return self._run.checkpoints.steadily(
            lambda: load(self._run.path, self._checkpoint, plugin=self._plugin)
        )

    def _at(self, read: Callable[[int], T]) -> T:
        stored = self._run.checkpoints
        return stored.steadily(lambda: read(stored.find(self._checkpoint, "weights")))


def inspect(
    run: str | os.PathLike[str],
    checkpoint: str | int = "best",
    *,
    plugin: Place | Sequence[Place] | None = None,
) -> Inspection:
    """Opens a run folder or an export at its "best" or "latest" checkpoint, or at a step."""
    return Inspection(RunFolder(run), checkpoint, plugin)
