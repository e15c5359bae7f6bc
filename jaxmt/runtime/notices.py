"""Warnings that stay with a result, as the `warnings` of result.json and report.json."""

import logging
from collections.abc import Iterable
from typing import TypedDict

log = logging.getLogger(__name__)


class Notice(TypedDict):
    kind: str
    message: str  # whole sentences, with no path in them, since reports are passed around


def unique(notices: Iterable[Notice]) -> list[Notice]:
    return list({notice["message"]: notice for notice in notices}.values())


def show(notices: Iterable[Notice]) -> None:
    for notice in unique(notices):
        log.warning("%s", notice["message"])
