"""Sequence-model ablations in JAX. The public API is these names and `testing`; see docs/api.md."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from jaxmt.runtime.escaping import MessageGuard

if TYPE_CHECKING:
    from jaxmt.config.merging import default_config, fixed_config
    from jaxmt.exports.export import average, export
    from jaxmt.inference.results import Hypothesis, Scores
    from jaxmt.inspection.inspection import Inspection, inspect
    from jaxmt.metrics.alignment import alignment_scores
    from jaxmt.nn.recurrent.cells import Cell
    from jaxmt.reports.report import Report, report
    from jaxmt.runtime.errors import InputError
    from jaxmt.sweeps.run import sweep
    from jaxmt.tasks.language.language_model import LanguageModel
    from jaxmt.tasks.load import load
    from jaxmt.tasks.plugin.engine import PluginModel
    from jaxmt.tasks.plugin_base import PluginTask
    from jaxmt.tasks.translation.traces import Trace
    from jaxmt.tasks.translation.translator import Translator
    from jaxmt.training.run import train

__version__ = "0.2.0"
__all__ = [
    "Cell",
    "Hypothesis",
    "InputError",
    "Inspection",
    "LanguageModel",
    "PluginModel",
    "PluginTask",
    "Report",
    "Scores",
    "Trace",
    "Translator",
    "alignment_scores",
    "average",
    "default_config",
    "export",
    "fixed_config",
    "inspect",
    "load",
    "report",
    "sweep",
    "train",
]

# Imported on first use, so that commands which need no JAX start without it.
_HOMES = {
    "Cell": "nn.recurrent.cells",
    "Hypothesis": "inference.results",
    "InputError": "runtime.errors",
    "Inspection": "inspection.inspection",
    "LanguageModel": "tasks.language.language_model",
    "PluginModel": "tasks.plugin.engine",
    "PluginTask": "tasks.plugin_base",
    "Report": "reports.report",
    "Scores": "inference.results",
    "Trace": "tasks.translation.traces",
    "Translator": "tasks.translation.translator",
    "alignment_scores": "metrics.alignment",
    "average": "exports.export",
    "default_config": "config.merging",
    "export": "exports.export",
    "fixed_config": "config.merging",
    "inspect": "inspection.inspection",
    "load": "tasks.load",
    "report": "reports.report",
    "sweep": "sweeps.run",
    "train": "training.run",
}

logging.getLogger(__name__).addHandler(MessageGuard())


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("jaxmt.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
