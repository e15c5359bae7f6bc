"""The HTML page of one run. Every task's page has warnings, curves and tables; an encoder-decoder's
adds attention and sentence vectors, and a language model's adds token probabilities."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np

from jaxmt.config.schema import Config
from jaxmt.inspection.ablation import Ablation
from jaxmt.inspection.diagnosis import Diagnosis
from jaxmt.inspection.divergence import Divergence
from jaxmt.inspection.head_statistics import HeadStatistics, summarize_heads
from jaxmt.inspection.pages import heads, rendering
from jaxmt.inspection.pages.parts_table import parts_table
from jaxmt.inspection.plots import curves
from jaxmt.inspection.plots.attention import heat_maps
from jaxmt.inspection.plots.figures import Figure
from jaxmt.inspection.plots.parts import MODULE_LABELS, modules_over_time
from jaxmt.inspection.sentences import DEV_TRACED, TRACED, Sentence
from jaxmt.inspection.summary import RunSummary
from jaxmt.inspection.vectors import principal_components
from jaxmt.inspection.views import View
from jaxmt.inspection.worst_lines import WorstLines
from jaxmt.runtime.errors import InputError
from jaxmt.store.records import Json
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.translation.traces import Trace
from jaxmt.text.directions import Direction, direction
from jaxmt.text.tokenizers.words import RESERVED

if TYPE_CHECKING:
    from jaxmt.tasks.language.language_model import LanguageModel
    from jaxmt.tasks.translation.translator import Translator

NO_CHECKPOINT = "There is no checkpoint yet, so no sentence can be shown."
GIVE_SENTENCES = "Give sentences to `jaxmt inspect` with `--input`"
SLIDER_STOPS = 12  # the most checkpoints that the slider offers
PICTURES = 10  # the most recordings or images that are shown
BRIEF_CURVES = "loss", "dev_perplexity"
SAMPLES, SAMPLE_LENGTH = 5, 40  # of a language model
HEADS_BATCH = 10  # lines whose heads a language model computes together, padded to the longest

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Token:
    """A token that a language model has scored, as the page shows it."""

    text: str
    tip: str  # its tooltip, which gives the probability
    shade: str  # the opacity of its background, which grows with the model's surprise
    is_unknown: bool
    is_symbol: bool


@dataclasses.dataclass(frozen=True)
class _Picture:
    """The attention over one recording or image."""

    name: str
    text: str
    direction: Direction  # of the text
    drawing: Figure | None


def render(
    run: RunFolder,
    summary: RunSummary,
    data: Json | None = None,
    only_curves: Sequence[str] = (),
    views: Sequence[View] = (),
    **parts: Any,
) -> str:
    """Return a run's page with its warnings, curves and tables.

    `data` is passed to run.js, and `parts` are further variables of run.html. If `only_curves`
    names any curves, the others are left out, and so are the modules' figures. `views` are
    measurements to show.
    """
    lines, path = run.metrics(), Path(summary.path)
    labels = {k: x for k, x in curves.labels(lines).items() if k in only_curves or not only_curves}
    drawn = {label: curves.curves({"": [lines]}, key) for key, label in labels.items()}
    modules = [] if only_curves else run.module_figures()
    by_module = {label: modules_over_time(modules, key) for key, label in MODULE_LABELS.items()}
    findings = [x.tables()[0] for x in views if isinstance(x, Diagnosis | WorstLines)]
    for view in views:
        if isinstance(view, Divergence):  # It may know more than the summary's.
            summary = dataclasses.replace(summary, divergence=view)
            findings += view.tables(explained=False) if view.batch else []
    data = {"sentences": [], "steps": [], "points": [], "samples": []} | (data or {})
    first = data["sentences"][0] if data["steps"] else {"frames": [{}]}
    return rendering.page(
        __package__,
        "run",
        ["heads", "parts", "points"],
        title=f"{path.parent.name}/{path.name}" if path.name.startswith("seed-") else path.name,
        headline=summary.headline(),
        warnings=summary.warnings,
        curves={label: drawing for label, drawing in drawn.items() if drawing},
        modules={label: drawing for label, drawing in by_module.items() if drawing},
        findings=findings,
        parts=parts_table(views),
        ablation=next((view.plot() for view in views if isinstance(view, Ablation)), None),
        tables=summary.tables(for_page=True),
        data=data,
        attends=bool(first["frames"][0].get("attention")),
        has_pieces=summary.config.data.units in ("bpe", "unigram", "sentencepiece"),
        local=first.get("radius") is not None,
        **{"remarks": [], "tokens": [], "pictures": [], "heads": [], "score": ""} | parts,
    )


def encoder_decoder_page(
    run: RunFolder,
    summary: RunSummary,
    translator: "Translator | None",
    given: Sequence[Sentence],
    dev: Sequence[Sentence],
    nbest: int,
    views: Sequence[View],
) -> str:
    """Return the full HTML page of a translation or application run.

    It shows the `given` sentences or, if there are none, some of the run's stored `dev` sentences.
    `translator` is None if the run has no checkpoint yet. `views` are measurements to show.
    """
    config, remarks = summary.config, []
    traced = given[:TRACED] or dev[:DEV_TRACED]
    forced = bool(given) and given[0].target is not None
    if not translator:
        return render(run, summary, remarks=[NO_CHECKPOINT], views=views)
    if not traced:
        return render(
            run, summary, remarks=[f"{GIVE_SENTENCES} to see their attention."], views=views
        )
    if traits.sources_are_files(config):
        if len(given) > PICTURES:
            remarks.append(f"The first {PICTURES} of {len(given):,} sources are shown.")
        pictures = _draw_pictures(translator, traced[:PICTURES], forced)
        return render(run, summary, remarks=remarks, pictures=pictures, views=views)

    traces = _traces_by_step(run, translator, traced, forced)
    data = _describe_sentences(translator, traced, traces, nbest)
    data["best"] = next((x.step for x in summary.checkpoints if x.best), None)
    language = traces[translator.step][0].languages[0]
    data["points"], shares = _sentence_points(translator, given, dev, traced, language)
    places = {point["text"]: number for number, point in enumerate(data["points"])}
    for sentence, shown in zip(traced, data["sentences"], strict=True):
        shown["point"] = places[sentence.source]
    if data["alignment"] and traits.alignment_is_a_guess(run):
        remarks.append(
            "This run has not yet chosen on dev data whether a word is aligned by the decoder step "
            "that emits it or the one that reads it. The maps and replacements may therefore be "
            "off by one word, so try both."
        )
    if len(given) > TRACED:
        remarks.append(f"The first {TRACED} of {len(given):,} sentences have heat maps.")
    names = []
    if "transformer" in (config.model.encoder, config.model.decoder):
        try:
            layers = _add_heads(translator, config, traced, forced, data["sentences"])
            names, views = heads.head_names(data["sentences"]), _with_statistics(views, layers)
            remarks += [] if names else [heads.TOO_LONG]
        except InputError as error:
            remarks.append(f"The layers and heads are left out: {error}.")
    parts = {
        "forced": forced,
        "heads": names,
        "shares": shares,
        "score": _explain_nbest_score(config),
        "beam": config.decode.beam_size,
    }
    parts["is_mean_of_heads"] = config.model.decoder == "transformer"
    return render(run, summary, data, (), views, remarks=remarks, **parts)


def brief_page(
    run: RunFolder,
    summary: RunSummary,
    example: tuple[int, Trace] | None,
    evaluation: str,
    advice: str,
) -> str:
    """Return a run's short HTML page, which needs no model: two curves and one stored sentence.

    `example` is that sentence's line number and attention trace. `evaluation` is the name of the
    `sweep evaluate` that is being reported, if any, and only changes the page's remarks. `advice`
    says how to get the full page.
    """
    remarks = [
        "This page was made without loading the model. The full one has more sentences, "
        f"checkpoints and curves. To get it, {advice}."
    ]
    if evaluation:
        remarks.append(f"Its scores are from the end of training, and not those of {evaluation}.")
    data: Json = {}
    if example and example[1].source and not traits.sources_are_files(summary.config):
        (line, trace), step = example, summary.result and summary.result.best_step
        sentence = {"line": line, "frames": [rendering.frame(trace)], "nbest": []}
        sentence |= rendering.prose(" ".join(trace.source), trace.languages[0])
        data = {"sentences": [rendering.words(trace) | sentence], "alignment": trace.alignment}
        data |= {"steps": [step], "step": step, "best": step}
    remarks = remarks if summary.status == "done" else []
    return render(run, summary, data, BRIEF_CURVES, remarks=remarks, forced=True)


def _explain_nbest_score(config: Config) -> str:
    """Return a sentence that explains the n-best list's columns under this run's settings."""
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
    shown: list[Json],
) -> list[dict[str, np.ndarray]]:
    """Add each attention head's weights to the page data in `shown`, under "layers", for as many
    sentences as fit. Return those sentences' weights by layer.

    `traced` has the same sentences as `shown`. With `forced`, their given targets are decoded.
    """
    chosen = heads.sentences_that_fit(config, [(len(x["source"]), len(x["target"])) for x in shown])
    sources, targets = [traced[n].source for n in chosen], [traced[n].target or "" for n in chosen]
    traces = translator.trace(sources, targets if forced else None, heads=True) if chosen else []
    for number, trace in zip(chosen, traces, strict=True):
        shown[number]["layers"] = heads.describe_layers(
            trace.heads, trace.source, trace.target, trace.directions()
        )
    return [trace.heads for trace in traces]


def _with_statistics(views: Sequence[View], layers: list[dict[str, np.ndarray]]) -> Sequence[View]:
    """Return the views with the heads' statistics on the page's own sentences, whose weights are in
    `layers`, unless they have such statistics already."""
    if not layers or any(isinstance(view, HeadStatistics) for view in views):
        return views
    return [*views, HeadStatistics("the sentences on this page", summarize_heads(layers))]


def _traces_by_step(
    run: RunFolder, translator: "Translator", traced: Sequence[Sentence], forced: bool
) -> dict[int, list[Trace]]:
    """Return the sentences' attention at each checkpoint on the page's slider.

    With `forced`, the attention is that for the sentences' given targets, and not the model's own.
    """
    sources = [x.source for x in traced]
    targets = [x.target or "" for x in traced] if forced else None
    traces: dict[int, list[Trace]] = {}
    for step in _slider_steps(run.checkpoints.steps(), translator.step):
        try:
            which = None if step == translator.step else step
            traces[step] = translator.trace(sources, targets, checkpoint=which)
        except InputError as error:  # It is damaged, or a run in progress has just deleted it.
            if step == translator.step:
                raise
            log.warning("The slider leaves out step %d: %s", step, error)
    return traces


def _describe_sentences(
    translator: "Translator",
    traced: Sequence[Sentence],
    traces: Mapping[int, Sequence[Trace]],
    nbest: int,
) -> Json:
    """Return the data for run.js: each sentence's words, its n-best list, and its attention at
    each step that has `traces`."""
    opened = traces[translator.step]
    source_language, target_language = opened[0].languages
    lists = _nbest_lists(translator, traced, nbest, target_language)
    sentences = [
        rendering.words(opened[number])
        | rendering.prose(sentence.source, source_language)
        | {"line": sentence.line, "frames": [rendering.frame(x[number]) for x in traces.values()]}
        | {"nbest": lists[number]}
        for number, sentence in enumerate(traced)
    ]
    chosen = {"step": translator.step, "alignment": opened[0].alignment}
    return {"sentences": sentences, "steps": list(traces), **chosen}


def _nbest_lists(
    translator: "Translator", traced: Sequence[Sentence], nbest: int, language: str
) -> list[list[Json]]:
    """Return the rows of each sentence's n-best list, in the `language` with this code.

    The row of the translation that the heat map shows is marked. A long list needs a wider beam
    than the run's, which may miss the run's own translation. That one is then added at the end.
    """
    sources = [x.source for x in traced]
    # Lines are not split into sentences, since the heat maps show whole lines.
    lists = translator.nbest(sources, nbest, split_sentences=False)
    mapped = [x.target or "" for x in traced]
    if traced[0].target is None:
        own = [best for best, *_ in translator.nbest(sources, 1, split_sentences=False)]
        mapped = [x.text for x in own]
        lists = [
            listed if any(x.text == best.text for x in listed) else [*listed, best]
            for listed, best in zip(lists, own, strict=True)
        ]
    return [
        [
            rendering.prose(x.text, language)
            | {"score": f"{x.score:.2f}", "log_prob": f"{x.log_prob:.2f}"}
            | {"is_mapped": x.text.strip() == text.strip()}
            for x in listed
        ]
        for listed, text in zip(lists, mapped, strict=True)
    ]


def _draw_pictures(
    translator: "Translator", shown: Sequence[Sentence], forced: bool
) -> list[_Picture]:
    """Draw the attention over each source recording or image. With `forced`, it is the attention
    for the given targets, and not for the model's own outputs."""
    sources, targets = [x.source for x in shown], [x.target or "" for x in shown]
    traces = translator.trace(sources, targets if forced else None)
    texts = targets if forced else translator.translate(sources)
    return [
        _Picture(
            Path(source).name, text, direction(text, trace.languages[1]), heat_maps({"": trace})
        )
        for source, text, trace in zip(sources, texts, traces, strict=True)
    ]


def _slider_steps(steps: Sequence[int], chosen: int) -> list[int]:
    """Choose the checkpoints for a page's slider: evenly spaced `steps`, and the `chosen` one."""
    places = np.linspace(0, len(steps) - 1, SLIDER_STOPS if steps else 0).round().astype(int)
    return sorted({chosen, *(steps[place] for place in places)})


def _sentence_points(
    translator: "Translator",
    given: Sequence[Sentence],
    dev: Sequence[Sentence],
    traced: Sequence[Sentence],
    language: str,
) -> tuple[list[Json], str]:
    """Return each sentence's point in the page's 520 × 360 plot of sentence vectors, and the
    variance that the two axes explain, as in "31% and 12%".

    The `given` sentences come after the `dev` ones, so they lie on top. Last are those that can be
    chosen, each with its index in `traced`. All are in the `language` with this code.
    """
    is_given = dict.fromkeys(x.source for x in given)
    lines = [*dict.fromkeys(x.source for x in dev if x.source not in is_given), *is_given]
    indices = {x.source: index for index, x in reversed(list(enumerate(traced)))}
    lines.sort(key=indices.__contains__)
    places, shares = principal_components(translator.sentence_vectors(lines))
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    places *= (245, -165) / np.maximum(places.max(axis=0), 1e-6)
    lengths = np.array([len(line.split()) for line in lines])
    colours = matplotlib.colormaps["viridis"](0.9 * lengths / lengths.max())
    points = [
        {"x": round(260 + x, 1), "y": round(180 + y, 1), "colour": matplotlib.colors.to_hex(colour)}
        | rendering.prose(line, language)
        | {"own": line in is_given, "sentence": indices.get(line)}
        for line, (x, y), colour in zip(lines, np.nan_to_num(places).tolist(), colours, strict=True)
    ]
    return points, " and ".join(f"{share:.0%}" for share in shares)


def language_model_page(
    run: RunFolder,
    summary: RunSummary,
    model: "LanguageModel | None",
    given: Sequence[Sentence],
    views: Sequence[View],
) -> str:
    """Return a language model's page, with a few samples and the probability of each token. It
    shows the `given` lines or, if there are none, some that the run stored from its dev set."""
    examples = summary.result.evaluation.examples if summary.result else None
    stored = enumerate(examples or [], 1)
    shown = given[:TRACED] or [Sentence(*example) for example in stored]
    if not model:
        return render(run, summary, remarks=[NO_CHECKPOINT], views=views)
    if not shown:
        remark = f"{GIVE_SENTENCES} to see each word's probability."
        return render(run, summary, remarks=[remark], views=views)
    remarks = (
        [f"The first {TRACED} of {len(given):,} sentences are shown."] if given[TRACED:] else []
    )
    lines, config = [x.source for x in shown], summary.config
    scored = model.token_log_probs(lines, independent=True)
    tokens = [
        [_describe_token(*pair, place in unknown) for place, pair in enumerate(line)]
        for line, unknown in zip(scored, model.unknown_places(lines), strict=True)
    ]
    samples = model.sample(count=SAMPLES, max_length=SAMPLE_LENGTH)[0]
    _, language = traits.written_languages(config)
    directions = [direction(line, language) for line in lines]
    data: Json = {"samples": [rendering.prose(x.text, language) for x in samples]}
    data["step"] = model.step
    names = []
    if config.model.decoder == "transformer":
        words = [[token for token, _ in line] for line in scored]
        data["sentences"] = [{"line": x.line} | rendering.prose(x.source, language) for x in shown]
        chosen = heads.sentences_that_fit(config, [(0, len(line)) for line in words])
        chosen = [n for n in chosen if len(words[n]) <= (traits.context_length(config) or math.inf)]
        layers = []
        for start in range(0, len(chosen), HEADS_BATCH):
            some = chosen[start : start + HEADS_BATCH]
            for n, found in zip(some, model.heads(lines[n] for n in some), strict=True):
                both = directions[n], directions[n]
                data["sentences"][n]["layers"] = heads.describe_layers(found, (), words[n], both)
                layers.append(found)
        names, views = heads.head_names(data["sentences"]), _with_statistics(views, layers)
        if not names:
            data["sentences"], remarks = [], [*remarks, heads.TOO_LONG]
    directed = list(zip(tokens, directions, strict=True))
    return render(run, summary, data, (), views, remarks=remarks, tokens=directed, heads=names)


def _describe_token(text: str, log_prob: float, is_unknown: bool) -> _Token:
    """Return how a page shows a token that a language model scored: its tooltip and shading."""
    is_symbol, p = text in RESERVED, f"{math.exp(log_prob):.2g}"
    tip = f"p(<unk>) = {p}: it is not in the vocabulary" if is_unknown else f"p = {p}"
    shade = f"{min(1, -log_prob / 12) / 2:.2f}"
    return _Token(text, tip, shade, is_unknown, is_symbol)
