"""Sphinx's settings for `make docs`. The site works offline, so its equations are MathML."""

from collections.abc import Iterator
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.domains import Domain, ObjType

import jaxmt

project, release = "jaxmt", jaxmt.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["site"]
html_theme, html_title, html_show_copyright = "furo", "jaxmt", False
html_math_renderer, html_static_path, html_css_files = "mathml", ["static"], ["equations.css"]

# The pages are GitHub's Markdown, with its anchors and its equations.
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath", "html_image"]
myst_fence_as_directive = ["math"]

default_role = "literal"
napoleon_use_ivar = True  # Otherwise a documented field would be indexed twice.
autodoc_member_order = "bysource"
autodoc_class_signature = "separated"
autodoc_default_options = {"exclude-members": "__init__,__new__"}


def _write_equation(writer: Any, node: nodes.Element) -> None:
    if isinstance(node, nodes.math_block):
        shown = convert(node.astext(), display="block")
        writer.body.append(f'<div class="equation">{shown}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


class Settings(Domain):
    """Tells the site's search of each setting, so that "beam size" leads to `decode.beam_size`.
    Otherwise it finds only the page, because it takes a setting's name for a single word."""

    name, label = "settings", "jaxmt"
    object_types = {"setting": ObjType("setting")}
    initial_data = {"anchors": {}}  # by the settings' names
    PAGE = "settings"
    FIRST = 0  # the priority of results that the search lists before all others

    def process_doc(self, env: Any, docname: str, document: nodes.document) -> None:
        if docname == self.PAGE:
            named = (x for x in document.findall(nodes.section) if x[0].next_node(nodes.literal))
            self.data["anchors"] = {x[0].astext(): x["ids"][0] for x in named}

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        for name, anchor in self.data["anchors"].items():
            yield name, name, "setting", self.PAGE, anchor, self.FIRST

    def resolve_any_xref(self, *_: Any) -> list:
        """Resolve no link, since the pages link to a setting by its heading."""
        return []


def setup(app: Any) -> None:
    app.add_domain(Settings)
    app.add_html_math_renderer("mathml", (_write_equation, None), (_write_equation, None))
