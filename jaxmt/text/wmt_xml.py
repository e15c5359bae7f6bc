"""WMT's XML since 2021, in which one file holds sources, references and systems' outputs."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Literal
from xml.etree import ElementTree

from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, languages
from jaxmt.text.line_breaks import as_one_line

# "target" is the first reference or, without one, the system's output. "only" is for a reader that
# cannot tell the texts apart, so that the file must hold just one.
Side = Literal["source", "target", "references", "output", "only"]


@dataclasses.dataclass(frozen=True)
class TestSet:
    """The segments that are scored, as sacreBLEU chooses them: test suites are left out, and so
    are segments without a reference if others have one."""

    origin: str
    source_language: str
    target_language: str  # of the references
    sources: list[str]
    references: list[list[str]]  # a segment that has fewer is blank in the last ones
    outputs: dict[str, list[str | None]]  # by system; None where it did not translate a segment
    left_out: int

    def describe(self) -> str:
        left_out = f", without {self.left_out:,} segments of test suites or with no reference"
        return (
            f"WMT's XML with sources in {self.source_language!r} and {len(self.references)} "
            f"reference{'s' * (len(self.references) != 1)}{left_out * bool(self.left_out)}"
        )

    def lines_of(self, side: Side) -> list[str]:
        if side == "source" or side == "only" and not (self.references or self.outputs):
            return self.sources
        if side == "only":
            raise InputError(f"{self.origin} holds several texts; give a file with just one")
        if side == "output" or side == "target" and self.outputs and not self.references:
            return self._only_output()
        first, *others = self.all_references()
        if others and side == "references":
            raise InputError(f"{self.origin} holds several references; save it as a file")
        return first

    def all_references(self) -> list[list[str]]:
        if not self.references:
            raise InputError(f"{self.origin} holds no references (<ref> elements)")
        return self.references

    def in_language(self, language: str) -> list[list[str]]:
        """Return the sources or all the references, whichever are in that language."""
        found = languages.matches(language, [self.source_language, self.target_language])
        if len(found) != 1:
            references = f"references in {self.target_language!r}" if self.references else ""
            raise InputError(
                f"{self.origin} has sources in {self.source_language!r} and "
                f"{references or 'no references'}, but one side in {language!r} is needed; check "
                "data.source_lang and data.target_lang"
            )
        return self.references if found[0] else [self.sources]

    def _only_output(self) -> list[str]:
        if not self.outputs:
            raise InputError(f"{self.origin} holds no system's output (<hyp> elements)")
        if len(self.outputs) > 1:
            raise InputError(
                f"{self.origin} holds the outputs of several systems: "
                f"{compression.listed(list(self.outputs))}; give a file with just one"
            )
        (lines,) = self.outputs.values()
        if None in lines:
            raise InputError(f"{self.origin} has no output for segment {lines.index(None) + 1}")
        return [line or "" for line in lines]


def read(lines: Iterable[str], origin: str) -> TestSet:
    try:
        root = ElementTree.fromstring("\n".join(lines).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{origin} is not well-formed XML: {error}") from None
    documents = [x for x in root.iter("doc") if "testsuite" not in x.attrib]
    has_references = any(x.find("ref") is not None for x in documents)
    systems = dict.fromkeys(x.get("system", "") for doc in documents for x in doc.findall("hyp"))
    sources, references = [], []
    outputs: dict[str, list[str | None]] = {system: [] for system in systems}
    for document in documents:
        by_translator = sorted(document.findall("ref"), key=lambda x: x.get("translator", ""))
        translations = [_segments(x, origin) for x in by_translator]
        by_system = {x.get("system", ""): _segments(x, origin) for x in document.findall("hyp")}
        for key, source in _segments(document.find("src"), origin).items():
            own = [x[key] for x in translations if x.get(key)]
            if has_references and not own:
                continue
            sources.append(source)
            references.append(own)
            for system, output in outputs.items():
                output.append(by_system.get(system, {}).get(key))
    if not sources:
        raise InputError(f"{origin} has no <src> segments to score, outside of test suites")
    return TestSet(
        origin,
        _language(documents, "src", origin),
        _language(documents, "ref", origin),
        sources,
        [list(x) for x in itertools.zip_longest(*references, fillvalue="")],
        outputs,
        left_out=len(root.findall(".//src//seg")) - len(sources),
    )


def _segments(text: ElementTree.Element | None, origin: str) -> dict[str, str]:
    """Return the segments of one document's source, reference or output, by their ids."""
    found: dict[str, str] = {}
    for number, segment in enumerate(() if text is None else text.iter("seg"), 1):
        if (key := segment.get("id", str(number))) in found:
            raise InputError(f"{origin} has two segments with id={key!r:.40} in one text")
        found[key] = as_one_line("".join(segment.itertext()))
    return found


def _language(documents: list[ElementTree.Element], tag: str, origin: str) -> str:
    found = sorted({x.get("lang", "") for document in documents for x in document.findall(tag)})
    if found[1:]:
        raise InputError(
            f"{origin} has <{tag}> elements in several languages: {compression.listed(found)}; "
            "give a file for one pair of languages"
        )
    return "".join(found)
