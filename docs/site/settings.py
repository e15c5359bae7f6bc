"""Write docs/settings.md, the reference of all settings, from the schema."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from jaxmt.config.fields import Section, Setting
from jaxmt.config.schema import AUTO, Config
from jaxmt.config.settings import AUTOMATIC

INTRODUCTION = """\
# Settings

Change a setting in a config file, as `config.model.dropout = 0.3`, or on the command line, as
`--config.model.dropout=0.3`. The defaults here are those of `jaxmt.default_config()`. The built-in
configs state values of their own, and a run's `config.json` has the values that it used.

`make docs` writes this page from `jaxmt/config/schema.py`.
"""


def page() -> str:
    return "\n".join([INTRODUCTION, *_describe_section(Config, "")])


def _describe_section(section: type[Section], prefix: str) -> Iterator[str]:
    """Yield the paragraphs for a section's own settings, and then for the sections within it."""
    yield f"## {prefix.removesuffix('.') or 'General'} settings\n"
    yield f"{inspect.getdoc(section)}\n"
    for name, setting in section.own_settings().items():
        yield f"### `{prefix}{name}`\n"
        yield f"{setting.help}\n"
        yield f"{_describe_values(prefix + name, setting)}\n"
    for name, inner in section.subsections().items():
        yield from _describe_section(inner, f"{prefix}{name}.")


def _describe_values(key: str, setting: Setting) -> str:
    default = f"Default: `{setting.default}`." if setting.default != "" else "Empty by default."
    if key in AUTOMATIC:
        default = f"Default: `{AUTO}`, which lets jaxmt [choose a value](defaults.md)."
    choices = [*setting.choices, *["plugin:NAME"] * setting.pluggable]
    if choices:
        return f"{default} Values: {', '.join(f'`{x}`' for x in choices)}."
    bounds = " and ".join(words for _, words in setting.bounds())
    return f"{default} It must be {bounds}." if bounds else default


if __name__ == "__main__":
    (Path(__file__).parents[1] / "settings.md").write_text(page(), "utf-8")
