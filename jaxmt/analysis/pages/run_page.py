"""The page of one run."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np

from jaxmt.analysis import descriptions, run_summary
from jaxmt.analysis.pages import rendering
from jaxmt.analysis.plots import curves
from jaxmt.analysis.plots.sentences import attention
from jaxmt.analysis.sentences import DEV_TRACED, TRACED, Sentence, dev_sentences
from jaxmt.config.merging import flatten
from jaxmt.config.settings import portable
from jaxmt.runs.run_folder import RunFolder
from jaxmt.system.errors import InputError
from jaxmt.tasks.task import task_of
from jaxmt.tasks.translation.traces import Trace

if TYPE_CHECKING:
    from jaxmt.tasks.language.language_model import LanguageModel
    from jaxmt.tasks.translation.translator import Translator

SLIDER_STOPS = 12
PICTURES = 10
SAMPLES, SAMPLE_LENGTH = 5, 40

log = logging.getLogger(__name__)


def run_page(
    run: RunFolder,
    summary: dict[str, Any],
    translator: "Translator | None",
    own: Sequence[Sentence],
    nbest: int,
) -> str:
    """Without sentences of the user's `own`, it shows some that the run stored from its dev set."""
    dev, remarks, task = dev_sentences(run), [], task_of(run.config())
    traced = own[:TRACED] or dev[:DEV_TRACED]
    forced = bool(own) and own[0].target is not None
    data: dict[str, Any] = {"sentences": []}
    space: dict[str, Any] = {"points": []}
    if not translator:
        remarks.append("There is no checkpoint yet, so no sentence can be shown.")
    elif not traced:
        remarks.append("Give sentences with --input to see their attention.")
    elif task.reads_files:
        if len(own) > PICTURES:
            remarks.append(f"The first {PICTURES} of {len(own):,} sources are shown.")
        pictures = _pictures(translator, traced[:PICTURES], forced)
        return _page(run, summary, remarks=remarks, pictures=pictures)
    else:
        data = _sentences(run, translator, traced, forced, nbest)
        data["best"] = next((x["step"] for x in summary["checkpoints"] if x["best"]), None)
        space = _space(translator, [x.source for x in own], [x.source for x in dev])
        if data["alignment"] and task.alignment_is_a_guess(run):
            remarks.append(
                "This run has not yet chosen on dev data which step aligns a word, so the maps and "
                "replacements may be off by one word. Try both steps."
            )
        if len(own) > TRACED:
            remarks.append(f"The first {TRACED} of {len(own):,} sentences have heat maps.")
    local = run.config().model.attention.window.startswith("local")
    return _page(run, summary, remarks=remarks, data=data, forced=forced, local=local, **space)


def language_page(
    run: RunFolder, summary: dict[str, Any], model: "LanguageModel | None", own: Sequence[Sentence]
) -> str:
    """Each token's probability in the user's `own` lines or some dev lines, and a few samples."""
    lines = [x.source for x in own[:TRACED]] or (run.result() or {}).get("examples", [])
    remarks, scored, samples = [], [], []
    if not model:
        remarks.append("There is no checkpoint yet, so no sentence can be shown.")
    elif not lines:
        remarks.append("Give sentences with --input to see each word's probability.")
    else:
        scored = model.token_log_probs(lines, independent=True)
        samples = [x.text for x in model.sample(count=SAMPLES, max_length=SAMPLE_LENGTH)[0]]
    if len(own) > TRACED:
        remarks.append(f"The first {TRACED} of {len(own):,} sentences are shown.")
    tokens = [
        [
            {"text": x, "p": f"{math.exp(p):.2g}", "shade": f"{min(1, -p / 12) / 2:.2f}"}
            for x, p in line
        ]
        for line in scored
    ]
    return _page(run, summary, remarks=remarks, tokens=tokens, samples=samples)


def curves_page(run: RunFolder, summary: dict[str, Any]) -> str:
    return _page(run, summary, remarks=[])


def _page(run: RunFolder, summary: dict[str, Any], **parts: Any) -> str:
    lines, path = run.metrics(), Path(summary["run"])
    drawn = {
        label: curves.curves({"": [lines]}, key) for key, label in curves.labels(lines).items()
    }
    return rendering.page(
        "run.html",
        ["run"],
        title=f"{path.parent.name}/{path.name}" if path.name.startswith("seed-") else path.name,
        headline=descriptions.headline(summary),
        curves={label: drawing for label, drawing in drawn.items() if drawing},
        tables=descriptions.of_run(summary | {"config": portable(flatten(summary["config"]))}),
        **{"data": {"sentences": []}, "points": [], "tokens": [], "pictures": []} | parts,
    )


def _sentences(
    run: RunFolder, translator: "Translator", traced: Sequence[Sentence], forced: bool, nbest: int
) -> dict[str, Any]:
    sources = [x.source for x in traced]
    targets = [x.target or "" for x in traced] if forced else None
    lists = translator.nbest(sources, nbest)
    traces: dict[int, list[Trace]] = {}
    for step in _stops(run.checkpoints.steps(), translator.step):
        try:
            which = None if step == translator.step else step
            traces[step] = translator.trace(sources, targets, checkpoint=which)
        except InputError as error:  # damaged, or just deleted by a run in progress
            if step == translator.step:
                raise
            log.warning("The slider leaves out step %d: %s", step, error)
    sentences = [
        rendering.words(traces[translator.step][number])
        | {"line": sentence.line, "frames": [rendering.frame(x[number]) for x in traces.values()]}
        | {
            "nbest": [
                {"text": x.text, "score": f"{x.score:.2f}", "log_prob": f"{x.log_prob:.2f}"}
                for x in lists[number]
            ]
        }
        for number, sentence in enumerate(traced)
    ]
    chosen = {"step": translator.step, "alignment": traces[translator.step][0].alignment}
    return {"sentences": sentences, "steps": list(traces), **chosen}


def _pictures(translator: "Translator", shown: Sequence[Sentence], forced: bool) -> list[dict]:
    sources, targets = [x.source for x in shown], [x.target or "" for x in shown]
    traces = translator.trace(sources, targets if forced else None)
    texts = targets if forced else translator.translate(sources)
    return [
        {"name": Path(source).name, "text": text, "drawing": attention({"": trace})}
        for source, text, trace in zip(sources, texts, traces, strict=True)
    ]


def _stops(steps: Sequence[int], chosen: int) -> list[int]:
    """Evenly spaced from the first to the last, and the chosen one."""
    places = np.linspace(0, len(steps) - 1, SLIDER_STOPS).round().astype(int)
    return sorted({chosen, *(steps[place] for place in places)})


def _space(translator: "Translator", own: Sequence[str], dev: Sequence[str]) -> dict[str, Any]:
    """Places in the page's 520 × 360 picture. The user's sentences come last, to lie on top."""
    lines = [*(line for line in dev if line not in set(own)), *own]
    places, shares = run_summary.principal_components(translator.sentence_vectors(lines))
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    places *= (245, -165) / np.maximum(places.max(axis=0), 1e-6)
    lengths = np.array([len(line.split()) for line in lines])
    colours = matplotlib.colormaps["viridis"](0.9 * lengths / lengths.max())
    points = [
        {"x": f"{260 + x:.1f}", "y": f"{180 + y:.1f}", "colour": matplotlib.colors.to_hex(colour)}
        | {"text": line, "own": number >= len(lines) - len(own)}
        for number, (line, (x, y), colour) in enumerate(zip(lines, places, colours, strict=True))
    ]
    return {"points": points, "shares": " and ".join(f"{share:.0%}" for share in shares)}
