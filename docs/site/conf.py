"""Sphinx's settings for `make docs`. The site works offline, so its equations are MathML."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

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


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_write_equation, None), (_write_equation, None))
