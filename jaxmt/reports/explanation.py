# to delete
import dataclasses
from typing import Any

import msgspec

from jaxmt.reports import report as new
from jaxmt.reports.report import Report as Report  # moved
from jaxmt.reports.report import refresh as refresh  # moved
from jaxmt.reports.report import report as report  # moved
from jaxmt.reports.report import report_folder as report_folder  # moved
from jaxmt.reports.report import write_report as write_report  # moved


def read_results(*arguments: Any) -> Any:  # to delete
    results, folder = new.read_results(*arguments)
    return _Old(results), folder


class _Old:  # to delete
    def __init__(self, results: Any) -> None:
        self.results = results
        self.choices = msgspec.json.decode(msgspec.json.encode(results.choices))

    def unwrap(self) -> Any:
        choices = msgspec.convert(self.choices, type(self.results.choices))
        return dataclasses.replace(self.results, choices=choices)
