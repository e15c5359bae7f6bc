"""Looking for the known ways in which a trained model fails."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmt.inspection import part_names
from jaxmt.inspection.head_statistics import summarize_heads
from jaxmt.metrics.tables import TextTable, table_from_columns

if TYPE_CHECKING:
    from jaxmt.models.recording import Reading
    from jaxmt.tasks.probes import Probe, TranslationProbe

END = 0.1  # the share of a source that counts as one of its ends
SATURATED = 0.01  # how near to 0 or 1 a saturated gate is
DEAD = 1e-4  # the most by which a dead unit's value varies
LEAST_POSITIONS = 300  # On fewer, many units of a sound model never come into play.
# A span of up to five words that comes three times in a row.
_LOOP = re.compile(r"(?:^| )((?:\S+ ){1,5}?)\1\1")


@dataclasses.dataclass(frozen=True)
class _Fault:
    """A known way to fail, and the share beyond which a model is said to have it."""

    limit: float
    measured: str  # says what the share is of
    advice: str


FAULTS = {
    "stuck_centre": _Fault(
        0.8,
        "the share of the window's centres at one end of the source",
        "The window no longer moves. Set model.attention.scale_centre=True, lower the learning "
        "rate, or try another seed.",
    ),
    "uniform_attention": _Fault(
        0.95,
        "the sharpest head's entropy, as a share of that of uniform weights",
        "It picks out nothing. Train for longer or at another learning rate. With the dot score, "
        "set model.attention.learn_scale=True.",
    ),
    "saturated_gates": _Fault(
        0.95,  # A sound LSTM that was trained at a high learning rate may have over 80%.
        "the share of the gates' values within 0.01 of 0 or 1",
        "Almost no gradient passes these gates. Lower the learning rate or model.init_range.",
    ),
    "dead_units": _Fault(
        0.3,
        "the share of the units that never change",
        "These units carry nothing. Lower the learning rate, or lengthen train.warmup_steps.",
    ),
    "repeating_outputs": _Fault(
        0.05,
        "the share of the outputs that have a phrase three times in a row, unlike their references",
        "Train for longer, or set decode.no_repeat_ngram or decode.coverage_penalty.",
    ),
    "length_limit": _Fault(
        0.05,
        "the share of the outputs that are cut off",
        "If they do not repeat themselves, raise decode.max_length_ratio.",
    ),
}


@dataclasses.dataclass(frozen=True)
class Check:
    """The outcome of looking for one fault in one part of a model."""

    fault: str  # a key of `FAULTS`
    module: str  # the part's dotted name, or "" for the model's outputs
    share: float
    is_found: bool


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """Every check that applies to a model, on some text."""

    text: str  # says which sentences were used
    checks: list[Check]
    is_text_too_short: bool  # to look for dead units

    @property
    def found(self) -> list[Check]:
        """The checks that found a fault."""
        return [check for check in self.checks if check.is_found]

    def tables(self) -> list[TextTable]:
        """Return a table of the faults found, and of the worst part for each of the others."""
        shown = self.found
        for fault in FAULTS.keys() - {check.fault for check in shown}:
            passed = (check for check in self.checks if check.fault == fault)
            shown += sorted(passed, key=lambda check: check.share)[-1:]
        shown.sort(key=lambda check: (not check.is_found, list(FAULTS).index(check.fault)))
        columns = {
            "Fault": [x.fault.replace("_", " ").capitalize() for x in shown],
            "Found": ["YES" if x.is_found else "no" for x in shown],
            "Where": [x.module or "the outputs" for x in shown],
            "Measured": [f"{x.share:.0%}" for x in shown],
            "Limit": [f"{FAULTS[x.fault].limit:.0%}" for x in shown],
        }
        notes = []
        for title, check in zip(columns["Fault"], shown, strict=True):
            known = FAULTS[check.fault]
            advice = f" {known.advice}" if check.is_found else ""
            notes.append(f"{title}: {known.measured}.{advice}")
        notes = [*dict.fromkeys(notes), f"These are measured on {self.text}."]
        if self.is_text_too_short:
            notes.append("That is too little text in which to look for dead units.")
        return [table_from_columns("Known ways to fail", columns, notes)]


def diagnose(probe: "Probe") -> Diagnosis:
    """Make every check that applies to the probe's model."""
    from jaxmt.tasks.probes import TranslationProbe

    probe = probe.within_context()
    batch = probe.batch_without_padding()
    is_text_too_short = batch.target_mask.size < LEAST_POSITIONS
    checks = list(_check_units(probe, batch))
    checks = [x for x in checks if not (is_text_too_short and x.fault == "dead_units")]
    if isinstance(probe, TranslationProbe):
        checks += _check_attention(probe)
        checks += _check_outputs(probe)
    return Diagnosis(probe.text.name, checks, is_text_too_short)


def _check(fault: str, module: str, share: Any) -> Check:
    return Check(fault, module, float(share), bool(share > FAULTS[fault].limit))


def _check_attention(probe: "TranslationProbe") -> Iterator[Check]:
    """Look for a local-p centre that stays at one end, and for uniform attention to the source."""
    config = probe.config
    if config.model.attention.window == "none" or probe.engine.tokenizers[1].marks:
        return
    if config.model.attention.window == "local_p":
        places = np.concatenate(probe.relative_centres())
        at_one_end = max(np.mean(places < END), np.mean(places > 1 - END))
        yield _check("stuck_centre", "decoder", at_one_end)
    lines = [
        {name: x for name, x in found.layers.items() if part_names.attends_to_source(name)}
        for found in probe.heads()
    ]
    if not any(lines):  # A layer of the user's need not record its weights.
        return
    # A sharp head gives no weight at all to many of the words that it can see, and equal weights on
    # its few others would be as sharp as it is.
    reach = math.inf if config.model.attention.window == "global" else config.model.attention.radius
    shapes = np.array([x.shape[1:] for layers in lines for x in layers.values()])
    least = np.average(np.log(np.minimum(shapes[:, 1], reach + 1)), weights=shapes[:, 0])
    shares = [
        (head.entropy / max(head.uniform_entropy, least), head.module)
        for head in (summarize_heads(lines) if least else ())
    ]
    # A Transformer may do well with a layer that only averages the source, if another one aligns.
    if shares:
        share, sharpest = min(shares)
        yield _check("uniform_attention", sharpest, share)


def _check_outputs(probe: "TranslationProbe") -> Iterator[Check]:
    """Look for translations that go round in a loop, or that do not end."""
    if probe.config.model.output == "class":
        return
    outputs, references = probe.outputs(), probe.text.targets
    loops = [
        _has_loop(x) and not _has_loop(y)
        for x, y in zip(outputs.tokenized, references, strict=True)
    ]
    yield _check("repeating_outputs", "", np.mean(loops))
    yield _check("length_limit", "", outputs.reached_limit / len(references))


def _has_loop(line: str) -> bool:
    return bool(_LOOP.search(" ".join(line.split()) + " "))


def _check_units(probe: "Probe", batch: Any) -> Iterator[Check]:
    """Look for saturated gates in LSTMs and GRUs, and for units that never change in any recurrent
    cell or feed-forward block."""
    from jaxmt.models.recording import record

    calls = collections.defaultdict(list)
    for name, found in record(probe.network, probe.weights, batch, _reading):
        calls[name.removesuffix(".second")].append(found)
    for name, readings in calls.items():
        units, gates = (_as_rows(side) for side in zip(*readings, strict=True))
        if gates.size:
            yield _check("saturated_gates", name, np.mean(abs(gates - 0.5) > 0.5 - SATURATED))
        if units.size:
            yield _check("dead_units", name, np.mean(np.ptp(units, axis=0) < DEAD))


def _as_rows(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the arrays' vectors along their last axis, as the rows of one array."""
    rows = [x.reshape(-1, x.shape[-1]) for x in arrays if x is not None]
    return np.concatenate(rows) if rows else np.zeros((0, 0))


def _reading(name: str, module: Any) -> "Reading | None":
    """Return how to read a module's units and any gates, or None if it has none to check."""
    from jaxmt.nn.recurrent.cells import Cell

    if isinstance(module, Cell):
        return lambda cell, arguments, state: (state[0], cell.gate_values(*arguments))
    if name.endswith("feed_forward.second"):
        return lambda _, arguments, result: (arguments[0], None)
    return None
