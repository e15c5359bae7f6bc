"""Choosing the columns that suit a table's task."""

from typing import Any

from jaxmt.config.merging import Settings
from jaxmt.config.schema import TaskKind
from jaxmt.metrics.applications import METRICS
from jaxmt.reports.columns.applications import ApplicationColumns
from jaxmt.reports.columns.base import Columns
from jaxmt.reports.columns.language import LanguageColumns
from jaxmt.reports.columns.translation import TranslationColumns


class PluginColumns(ApplicationColumns):
    kind = "plugin"
    stores_sentences = False


def columns_of(settings: Settings) -> Columns:
    """Return the columns for a row. Outputs that BLEU or a plugin scores get a translation's."""
    kind = TaskKind.of(settings)
    if kind is TaskKind.PLUGIN:
        return PluginColumns()
    if kind is TaskKind.LANGUAGE_MODEL:
        return LanguageColumns()
    return ApplicationColumns() if settings["decode.metric"] in METRICS else TranslationColumns()


def report_columns(report: dict[str, Any]) -> Columns:
    """Return the columns that a report.json was made with."""
    return columns_of(report["shared_settings"] | report["rows"][0]["settings"])
