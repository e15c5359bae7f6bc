"""Filling a template. Users' text is escaped, and only the page's own script may run."""

import base64
import functools
import hashlib
import json
import re
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from jaxmt.inspection.plots.figures import Figure, render
from jaxmt.runtime.escaping import printable
from jaxmt.store.records import Json
from jaxmt.tasks.translation.traces import Trace
from jaxmt.text.directions import direction


def page(package: str, name: str, scripts: list[str], **content: Any) -> str:
    """Return the HTML of `package`'s template NAME.html, filled with the variables in `content`.

    Its one script is made of page.js, tips.js, heat_map.js, the further `scripts` of this folder,
    and `package`'s NAME.js.
    """
    shared = resources.files(__package__)
    sources = [shared / f"{script}.js" for script in ("page", "tips", "heat_map", *scripts)]
    sources.append(resources.files(package) / f"{name}.js")
    script = "".join(source.read_text("utf-8") for source in sources)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _environment(package).get_template(f"{name}.html")
    return printable(template.render(script=script, digest=digest, **content))


@functools.cache
def _environment(package: str) -> jinja2.Environment:
    """Return an escaping Jinja environment for the templates of `package` and of this folder."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(x, ".") for x in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.policies["json.dumps_function"] = _json
    environment.filters["image"] = _data_url
    return environment


def _json(value: Any, **options: Any) -> str:
    """Return the value as JSON for a page's script, with the control codes in its strings written
    out visibly."""
    return re.sub(
        r'"(?:[^"\\]|\\.)*"',
        lambda found: json.dumps(printable(json.loads(found[0]))),
        json.dumps(value, **options),
    )


def _data_url(drawing: Figure) -> str:
    """Return the figure as an SVG `data:` URL, for an image embedded in a page. The figure keeps
    its layout for any other format in which it is saved afterwards."""
    picture = render(drawing, "svg")
    drawing.is_laid_out = True
    return "data:image/svg+xml;base64," + base64.b64encode(picture).decode()


def prose(text: str, language: str) -> Json:
    """Return a sentence in the language with this code, as `prose` in page.js takes it."""
    return {"text": text, "dir": direction(text, language)}


def words(trace: Trace) -> Json:
    """Return the fields of a sentence's attention trace that are the same at every checkpoint, for
    heat_map.js: its words and their direction, the unknown ones, and the window's radius."""
    keys = "source", "target", "radius", "unknown_source", "unknown_target", "spells"
    directions = dict(zip(("source", "target"), trace.directions(), strict=True))
    return {key: getattr(trace, key) for key in keys} | {"directions": directions}


def thousandths(values: np.ndarray | None, rounding: Any = np.rint) -> list | None:
    """Return the values in thousandths, as whole numbers, which keep a page small."""
    if values is None:
        return None
    return rounding(1000 * np.nan_to_num(values.astype(float))).astype(int).tolist()


def frame(trace: Trace) -> Json:
    """Return what heat_map.js paints for a sentence at one checkpoint: the attention, the word
    probabilities and the window's centres, all in thousandths, and the replacements of <unk>."""
    return {
        "attention": thousandths(trace.attention),
        "probabilities": thousandths(np.exp(trace.log_probs)),
        "centres": thousandths(trace.centres, np.floor),  # the window is around ⌊p_t⌋
        "replaced": trace.replaced,
    }
