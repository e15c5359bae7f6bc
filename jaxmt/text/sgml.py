"""WMT's `.sgm` test sets, and IWSLT's `.xml` and `train.tags` files. They may have bare ampersands
and angle brackets, which an XML parser refuses, so they are read line by line."""

import html
import re
from collections.abc import Iterable, Iterator

from jaxmt.runtime.errors import InputError
from jaxmt.text.line_breaks import as_one_line

_TAG = re.compile(r"</?seg\b[^<>]*>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
_ABOUT_A_TALK = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)[\s>/]"
    r"|\s*</?transcript>\s*$"
)


def segments(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the text of each `<seg>` element, which must be on a line of its own."""
    found = False
    for number, line in enumerate(lines, 1):
        if not (tags := _TAG.findall(line)):
            continue
        found = True
        if len(tags) == 1 and tags[0].endswith("/>"):
            yield ""
        elif [tag.startswith("</") for tag in tags] == [False, True]:
            yield _unescaped(_TAG.split(line)[1])
        else:
            raise InputError(f"{name}, line {number}: expected one whole <seg>…</seg> on the line")
    if not found:
        raise InputError(f"{name} has no <seg> lines, which such a file is made of")


def transcripts(lines: Iterable[str]) -> Iterator[str]:
    """Yield the sentences of a `train.tags` file, without each talk's address, title and so on."""
    return (_unescaped(line) for line in lines if not _ABOUT_A_TALK.match(line))


def _unescaped(text: str) -> str:
    """Replace XML's entities. Any other ampersand is text, and so is the "&copy" of a URL."""
    return as_one_line(_ENTITY.sub(lambda x: html.unescape(x[0]), text))
