"""WMT's `.sgm` test sets: a `<seg>` per line. They have bare ampersands, so they are not XML."""

import re
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import unescape

from jaxmt.system.errors import InputError

_TAG = re.compile(r"</?seg\b[^<>]*>", re.IGNORECASE)
_ENTITIES = {"&quot;": '"', "&apos;": "'"}


def segments(lines: Iterable[str], name: str) -> Iterator[str]:
    found = False
    for number, line in enumerate(lines, 1):
        if not (tags := _TAG.findall(line)):
            continue
        if [tag.startswith("</") for tag in tags] != [False, True]:
            raise InputError(f"{name}, line {number}: expected one whole <seg>…</seg> on the line")
        found = True
        yield unescape(_TAG.split(line)[1], _ENTITIES).strip()
    if not found:
        raise InputError(f"{name} has no <seg> lines, which a .sgm file is made of")
