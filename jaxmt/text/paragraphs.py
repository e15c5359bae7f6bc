"""Splitting a paragraph into sentences, and putting their translations together.

sentencex proposes the boundaries. Cutting a sentence in two does more harm than missing a boundary,
so those that it is often wrong about are ignored.
"""

import html
import itertools
import re
from collections.abc import Sequence

import regex

from jaxmt.text import languages, scripts

# A line without this has one sentence, which spares most lines any further work.
_INNER_STOP = re.compile(r"[.!?؟।።]\W{0,9}\s\W{0,9}\w|[。！？]\W{0,9}\w")
_ENTITY = r"&(?:quot|apos|amp|lt|gt|#\d{1,3});"  # as Moses escapes them
_AFTER_STOP_TOKEN = regex.compile(r"(?<= [.!?] )\p{Ll}")
_LOOKAHEAD = 100  # characters within which the next sentence must have a letter
_LETTER = regex.compile(r"\p{L}")
# The end of "John F.", "U.S." or "z. B.". The English word "I" is no initial.
_INITIAL = regex.compile(r"(?<![\p{L}\p{M}\p{N}'’]|['’] )(?!I ?\.$)[\p{Lu}\p{Ll}] ?\.$")
_TITLE = re.compile(r"\b(mr|mrs|ms|dr|prof|mme|mlle) ?\.$", re.IGNORECASE)
# A sentence often goes on after a quotation, as in: "Why?" Tom asked.
_QUOTATION = re.compile(r"""[!?。！？] ?["'”“’»«」』）)]$""")
_NEXT_SPEAKER = re.compile(r""" *["'“„‘«»「『–—-]""")
_QUOTATIVE = re.compile(" *(と|って)")  # after a Japanese question without quotation marks
_ORDINAL = re.compile(r"(?<![\w.,:])(\d{1,3}|[IVX]{1,5}) ?\.$")
# The languages that write an ordinal number with a full stop, as in "am 3. November".
_ORDINAL_STOP = re.compile("bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sk|sl|sr|tr")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}。、，！？」』）]"
_ENDS_IN_CJK, _SPACED_CJK = regex.compile(f"{_CJK}$"), regex.compile(f"{_CJK} ▁?{_CJK}")


def sentences(line: str, language: str, tags: Sequence[str] = ()) -> list[str]:
    """Split a line into its sentences. A line with one sentence, or none, is the only item.

    `tags` are words, such as "<bt>", that may begin a line. Such a tag is repeated before each
    sentence.
    """
    if not _INNER_STOP.search(line):
        return [line]
    tag, _, rest = line.strip().partition(" ")
    tag, text = (f"{tag} ", rest) if tag in tags else ("", line)
    if not (cuts := _boundaries(text, languages.base(language))):
        return [line]
    spans = itertools.pairwise([0, *cuts, len(text)])
    return [tag + text[start:end].strip() for start, end in spans]


def has_several(line: str, language: str) -> bool:
    """Return True if the line holds more than one sentence."""
    return len(sentences(line, language)) > 1


def share_with_several(lines: Sequence[str], language: str) -> float:
    """Return the share of the lines that hold several sentences."""
    return sum(has_several(line, language) for line in lines) / max(1, len(lines))


def joined(parts: Sequence[str]) -> str:
    """Return the sentences as one line. Chinese and Japanese put no space after a sentence, unless
    their words have been spaced too."""
    if len(parts) == 1:
        return parts[0]
    is_spaced = any(map(_SPACED_CJK.search, parts))
    ended = (
        part if _ENDS_IN_CJK.search(part) and not is_spaced else f"{part} "
        for part in parts
        if part
    )
    return "".join(ended).rstrip(" ")


def _boundaries(line: str, language: str) -> list[int]:
    """Return the offsets in the line at which one sentence ends and another follows."""
    import sentencex

    text, ends = _as_plain_text(line)
    cuts, start, position = [], 0, 0
    for part in filter(None, map(str.strip, sentencex.segment(language, text))):
        position = text.index(part, position) + len(part)
        before, after = text[start:position], text[position : position + _LOOKAHEAD]
        if _is_boundary(before, after, language):
            cuts.append(ends[position - 1])
            start = position
    return cuts


def _as_plain_text(line: str) -> tuple[str, list[int]]:
    """Return the line as ordinary prose for the sentence splitter, with a map back to the line.

    Subwords are joined and Moses's escapes are undone. Tokenised text in lower case gets a capital
    after each full stop. The map gives, for each character of the prose, the offset in `line` at
    which it ends.
    """
    mark = scripts.piece_mark([line])
    glue = scripts.PIECE_MARKS[mark].glue.pattern if mark else "(?!)"
    kept = [match for match in re.finditer(f"{glue}|({_ENTITY}|.)", line, re.DOTALL) if match[1]]
    text = "".join(html.unescape(match[1]) or " " for match in kept)
    text = re.sub(r"[\s▁]", " ", text)  # sentencex can crash on white space outside ASCII
    if text.islower():
        text = _AFTER_STOP_TOKEN.sub(lambda found: found[0].upper()[0], text)
    return text, [match.end() for match in kept]


def _is_boundary(before: str, after: str, language: str) -> bool:
    """Return True if a proposed sentence boundary between `before` and `after` is plausible.

    It is rejected inside a quotation, before a small letter in cased text, and where a sentence
    goes on after a quotation. It is also rejected after a title, an initial or an ordinal number,
    and if either text has no letter.
    """
    first, ending = _LETTER.search(after), before[-12:]
    if not (first and _LETTER.search(before)):
        return False
    if first[0].islower() and before != before.lower():
        return False
    if before.count('"') % 2 or (_QUOTATION.search(ending) and not _NEXT_SPEAKER.match(after)):
        return False
    if ending.endswith(("！", "？")) and _QUOTATIVE.match(after):
        return False
    is_ordinal = _ORDINAL_STOP.fullmatch(language) and _ORDINAL.search(ending)
    return not (is_ordinal or _TITLE.search(ending) or _INITIAL.search(ending))
