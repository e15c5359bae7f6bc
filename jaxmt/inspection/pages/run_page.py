"""The page of an encoder-decoder's run, in full or in brief."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np

from jaxmt.config.schema import Config
from jaxmt.inspection import run_summary
from jaxmt.inspection.pages import heads, rendering
from jaxmt.inspection.pages.any_run import NO_CHECKPOINT, page
from jaxmt.inspection.plots.sentences import attention
from jaxmt.inspection.sentences import DEV_TRACED, TRACED, Sentence, dev_sentences
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of
from jaxmt.tasks.translation.traces import Trace

if TYPE_CHECKING:
    from jaxmt.tasks.translation.translator import Translator

SLIDER_STOPS = 12
PICTURES = 10
BRIEF_CURVES = "loss", "dev_perplexity"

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
    if not translator:
        return page(run, summary, remarks=[NO_CHECKPOINT])
    if not traced:
        return page(run, summary, remarks=["Give sentences with --input to see their attention."])
    if task.reads_files:
        if len(own) > PICTURES:
            remarks.append(f"The first {PICTURES} of {len(own):,} sources are shown.")
        pictures = _pictures(translator, traced[:PICTURES], forced)
        return page(run, summary, remarks=remarks, pictures=pictures)

    data = _sentences(run, translator, traced, forced, nbest)
    data["best"] = next((x["step"] for x in summary["checkpoints"] if x["best"]), None)
    data["points"], shares = _space(translator, [x.source for x in own], [x.source for x in dev])
    places = {point["text"]: number for number, point in enumerate(data["points"])}
    for sentence, shown in zip(traced, data["sentences"], strict=True):
        shown |= {"point": places[sentence.source], "text": sentence.source}
    if data["alignment"] and task.alignment_is_a_guess(run):
        remarks.append(
            "This run has not yet chosen on dev data which step aligns a word, so the maps and "
            "replacements may be off by one word. Try both steps."
        )
    if len(own) > TRACED:
        remarks.append(f"The first {TRACED} of {len(own):,} sentences have heat maps.")
    config, names = run.config(), []
    if "transformer" in (config.model.encoder, config.model.decoder):
        try:
            names = _add_heads(translator, config, traced, forced, data["sentences"])
            remarks += [] if names else [heads.TOO_LONG]
        except InputError as error:
            remarks.append(f"The layers and heads are left out: {error}.")
    parts = {"forced": forced, "heads": names, "shares": shares, "score": _score(config)}
    parts["is_mean_of_heads"] = config.model.decoder == "transformer"
    return page(run, summary, data, (), remarks=remarks, **parts)


def brief_page(
    run: RunFolder, summary: dict[str, Any], example: tuple[int, Trace] | None, evaluation: str
) -> str:
    """What can be shown without the model: the one sentence that the run stored, and two curves."""
    command = "jaxmt sweep report --pages" + (f" --evaluation={evaluation}" if evaluation else "")
    remarks = [
        f"This page was made without loading the model. `{command}` replaces it with the full one, "
        "which has more sentences, checkpoints and curves."
    ]
    if evaluation:
        remarks.append(f"Its scores are from the end of training, and not those of {evaluation}.")
    data: dict[str, Any] = {}
    if example and example[1].source and not task_of(run.config()).reads_files:
        (line, trace), step = example, summary["result"]["best_step"]
        sentence = {"line": line, "frames": [rendering.frame(trace)], "nbest": []}
        data = {"sentences": [rendering.words(trace) | sentence], "alignment": trace.alignment}
        data |= {"steps": [step], "step": step, "best": step}
    remarks = remarks if summary["status"] == "done" else []
    return page(run, summary, data, BRIEF_CURVES, remarks=remarks, forced=True)


def _score(config: Config) -> str:
    """What the n-best list's columns are, under this run's settings."""
    decode = config.decode
    lead = "log p is the natural logarithm of a translation's probability, end marker included."
    if decode.mbr != "none":
        return f"{lead} The score, which ranks them, is its mean chrF against all candidates."
    covers = decode.coverage_penalty and config.model.attention.window != "none"
    if not (decode.length_penalty or covers):
        return f"{lead} The score, which ranks them, is the same: this run has no length penalty."
    formula = "log p"
    if decode.length_penalty:
        formula += f" / ((5 + length) / 6)^{decode.length_penalty:g}"
    if covers:
        formula += f" + {decode.coverage_penalty:g} × Σ log min(a source word's attention, 1)"
    return f"{lead} The score, which ranks them, is {formula}."


def _add_heads(
    translator: "Translator",
    config: Config,
    traced: Sequence[Sentence],
    forced: bool,
    shown: list[dict[str, Any]],
) -> list[str]:
    chosen = heads.fitting(config, [(len(x["source"]), len(x["target"])) for x in shown])
    sources, targets = [traced[n].source for n in chosen], [traced[n].target or "" for n in chosen]
    traces = translator.trace(sources, targets if forced else None, heads=True) if chosen else []
    for number, trace in zip(chosen, traces, strict=True):
        shown[number]["layers"] = heads.layers(trace.heads, trace.source, trace.target)
    return heads.names(shown)


def _sentences(
    run: RunFolder, translator: "Translator", traced: Sequence[Sentence], forced: bool, nbest: int
) -> dict[str, Any]:
    sources = [x.source for x in traced]
    targets = [x.target or "" for x in traced] if forced else None
    lists = translator.nbest(sources, nbest, split_sentences=False)  # as the maps have them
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


def _space(
    translator: "Translator", own: Sequence[str], dev: Sequence[str]
) -> tuple[list[dict[str, Any]], str]:
    """Places in the page's 520 × 360 picture, and the axes' shares of the variance. The user's
    sentences come last, to lie on top."""
    yours = dict.fromkeys(own)
    lines = [*(line for line in dict.fromkeys(dev) if line not in yours), *yours]
    places, shares = run_summary.principal_components(translator.sentence_vectors(lines))
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    places *= (245, -165) / np.maximum(places.max(axis=0), 1e-6)
    lengths = np.array([len(line.split()) for line in lines])
    colours = matplotlib.colormaps["viridis"](0.9 * lengths / lengths.max())
    points = [
        {"x": round(260 + x, 1), "y": round(180 + y, 1), "colour": matplotlib.colors.to_hex(colour)}
        | {"text": line, "own": line in yours}
        for line, (x, y), colour in zip(lines, np.nan_to_num(places).tolist(), colours, strict=True)
    ]
    return points, " and ".join(f"{share:.0%}" for share in shares)
