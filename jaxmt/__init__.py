"""Sequence-model ablations in JAX. These names are the whole public API; see docs/api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxmt.analysis.explanation import Report, report
    from jaxmt.analysis.inspection import Inspection, inspect
    from jaxmt.config.resolve import default_config
    from jaxmt.errors import InputError
    from jaxmt.inference.language_model import LanguageModel
    from jaxmt.inference.opening import load
    from jaxmt.inference.results import Scores
    from jaxmt.inference.traces import Trace
    from jaxmt.inference.translator import Hypothesis, Translator
    from jaxmt.metrics.alignment import alignment_scores
    from jaxmt.nn.cells import Cell
    from jaxmt.runs.exporting import average, export
    from jaxmt.sweeps.run import sweep
    from jaxmt.training.run import train

__version__ = "0.1.0"
__all__ = [
    "Cell",
    "Hypothesis",
    "InputError",
    "Inspection",
    "LanguageModel",
    "Report",
    "Scores",
    "Trace",
    "Translator",
    "alignment_scores",
    "average",
    "default_config",
    "export",
    "inspect",
    "load",
    "report",
    "sweep",
    "train",
]

# Imported on first use, so that commands which need no JAX start without it.
_HOMES = {
    "Cell": "nn.cells",
    "Hypothesis": "inference.translator",
    "InputError": "errors",
    "Inspection": "analysis.inspection",
    "LanguageModel": "inference.language_model",
    "Report": "analysis.explanation",
    "Scores": "inference.results",
    "Trace": "inference.traces",
    "Translator": "inference.translator",
    "alignment_scores": "metrics.alignment",
    "average": "runs.exporting",
    "default_config": "config.resolve",
    "export": "runs.exporting",
    "inspect": "analysis.inspection",
    "load": "inference.opening",
    "report": "analysis.explanation",
    "sweep": "sweeps.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
