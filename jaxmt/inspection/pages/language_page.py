"""The page of a language model's run."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxmt.inspection.pages import heads
from jaxmt.inspection.pages.any_run import NO_CHECKPOINT, page
from jaxmt.inspection.sentences import TRACED, Sentence
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.language.checks import context
from jaxmt.text.tokenizers.words import RESERVED

if TYPE_CHECKING:
    from jaxmt.tasks.language.language_model import LanguageModel

SAMPLES, SAMPLE_LENGTH = 5, 40
AT_ONCE = 10  # lines whose heads are worked out together, padded to the longest


def language_page(
    run: RunFolder, summary: dict[str, Any], model: "LanguageModel | None", own: Sequence[Sentence]
) -> str:
    """Each token's probability in the user's `own` lines or some dev lines, and a few samples."""
    stored = enumerate((run.result() or {}).get("examples", []), 1)
    shown = own[:TRACED] or [Sentence(*example) for example in stored]
    if not model:
        return page(run, summary, remarks=[NO_CHECKPOINT])
    if not shown:
        remark = "Give sentences with --input to see each word's probability."
        return page(run, summary, remarks=[remark])
    remarks = [f"The first {TRACED} of {len(own):,} sentences are shown."] if own[TRACED:] else []
    lines, config = [x.source for x in shown], run.config()
    scored = model.token_log_probs(lines, independent=True)
    tokens = [
        [_token(*pair, place in unknown) for place, pair in enumerate(line)]
        for line, unknown in zip(scored, model.unknown_places(lines), strict=True)
    ]
    samples = model.sample(count=SAMPLES, max_length=SAMPLE_LENGTH)[0]
    data: dict[str, Any] = {"samples": [x.text for x in samples], "step": model.step}
    names = []
    if config.model.decoder == "transformer":
        words = [[token for token, _ in line] for line in scored]
        pairs = zip(shown, words, strict=True)
        data["sentences"] = [{"line": x.line, "source": own[:-1]} for x, own in pairs]
        chosen = heads.fitting(config, [(0, len(own)) for own in words])
        chosen = [n for n in chosen if len(words[n]) <= (context(config) or math.inf)]
        for start in range(0, len(chosen), AT_ONCE):
            some = chosen[start : start + AT_ONCE]
            for n, found in zip(some, model.heads(lines[n] for n in some), strict=True):
                data["sentences"][n]["layers"] = heads.layers(found, (), words[n])
        names = heads.names(data["sentences"])
        if not names:
            data["sentences"], remarks = [], [*remarks, heads.TOO_LONG]
    return page(run, summary, data, remarks=remarks, tokens=tokens, heads=names)


def _token(text: str, log_prob: float, is_unknown: bool) -> dict[str, Any]:
    is_symbol, p = text in RESERVED, f"{math.exp(log_prob):.2g}"
    tip = f"p(<unk>) = {p}: it is not in the vocabulary" if is_unknown else f"p = {p}"
    shade = f"{min(1, -log_prob / 12) / 2:.2f}"
    return {
        "text": text,
        "tip": tip,
        "shade": shade,
        "is_unknown": is_unknown,
        "is_symbol": is_symbol,
    }
