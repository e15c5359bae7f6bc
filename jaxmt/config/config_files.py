"""Config files: Python with `get_config(variant)` and `sweep(add)`, YAML, or a config.json."""

import dataclasses
import inspect
import os
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from jaxmt.config import earlier_settings, plugins, yaml_files
from jaxmt.config.merging import (
    Settings,
    convert,
    convert_all,
    declare_option,
    flatten,
    is_option,
    merge_unresolved,
)
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import AUTOMATIC, SETTINGS, plugin_files
from jaxmt.config.user_code import built_in_folder, running
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user, read_json

# A config file's path or built-in name, with or without ":VARIANT"; or the settings themselves.
ConfigSource: TypeAlias = str | os.PathLike[str] | Settings


@dataclasses.dataclass(frozen=True)
class RowDefinition:
    """A row of a table, as a config file defines it."""

    name: str
    overrides: dict[str, Any]
    published: dict[str, Any]
    reuses: tuple[str, ...] = ()  # rows whose trained runs this one decodes with
    bilingual: bool = False  # whether it is one model for each of data.pairs


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What a config file defines: its settings, its rows and any published figures."""

    name: str
    config: ConfigDict  # as the user wrote it, so some settings may still be "auto"
    rows: list[RowDefinition]
    published_label: str = ""  # says where the rows' published figures come from
    published_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    states_seeds: bool = True  # False if it leaves sweep.seeds at the default


def load_experiment(
    source: ConfigSource, plugin: Any = "", has_own_data: bool = False
) -> Experiment:
    """Read a config file, or take settings as they are given, and return the settings and rows.

    `plugin` names further files with parts, whose options are added to the config's. `has_own_data`
    says that the user gives their own training data; the default variant is then the one that the
    file names as OWN_DATA.
    """
    plugins.read.cache_clear()
    given = convert("plugin", plugin)
    options = plugins.declared_options(given)

    def completed(settings: Settings, own: Path | str = "") -> ConfigDict:
        config = merge_unresolved(dict.fromkeys(AUTOMATIC, AUTO) | options | flatten(settings))
        files = [x for x in plugin_files(config.plugin or str(own)) if x.is_file() or not given]
        return merge_unresolved(config, {"plugin": [*files, given]})

    if not isinstance(source, str | os.PathLike):
        return Experiment("custom", completed(source), [], states_seeds=_states_seeds(source))
    path, variant = find_config(os.fspath(source))
    if path.suffix.lower() == ".json":
        settings = _read_json_settings(path)
        return Experiment(path.stem, completed(settings), [], states_seeds=_states_seeds(settings))
    if path.suffix.lower() in yaml_files.SUFFIXES:
        content = yaml_files.read_yaml(path, options)
        return Experiment(
            name=path.stem,
            config=completed(content.settings),
            rows=[RowDefinition(*row) for row in content.rows],
            published_label=content.published_label,
            published_settings=content.published_settings,
            states_seeds=_states_seeds(content.settings),
        )
    name = f"{path.stem}:{variant}" if variant else path.stem
    rows: list[RowDefinition] = []

    def add(
        name: str,
        overrides: Settings,
        published: Mapping[str, Any] | None = None,
        reuses: str | Sequence[str] = (),
        bilingual: bool = False,
    ) -> None:
        names = (reuses,) if isinstance(reuses, str) else tuple(map(str, reuses))
        converted = convert_all(overrides, config)
        rows.append(RowDefinition(str(name), converted, dict(published or {}), names, bilingual))

    with running(path):
        module = runpy.run_path(str(path))
        if "get_config" not in module:
            raise InputError("it defines no get_config(variant)")
        if has_own_data and not variant:
            variant = module.get("OWN_DATA", "")
        settings = module["get_config"](variant) if variant else module["get_config"]()
        if not isinstance(settings, Mapping | ConfigDict):
            raise InputError(f"get_config must return a config, not {settings!r}")
        config = completed(settings, path)
        if "sweep" in module:
            takes_variant = len(inspect.signature(module["sweep"]).parameters) > 1
            module["sweep"](add, *([variant] if takes_variant and variant else []))
        recipe = convert_all(module.get("PUBLISHED_SETTINGS", {}), config)
        label = module.get("PUBLISHED", "")
        label = label(variant) if callable(label) else label
    return Experiment(name, config, rows, label, recipe, _states_seeds(settings))


def _read_json_settings(path: Path) -> dict[str, Any]:
    """Return the checked settings in a JSON file. If a run stored them, they are upgraded and none
    is left at "auto", so that they train that same run again."""
    content = read_json(path)
    if content.keys() >= {"format_version", "rows"}:
        raise InputError(
            f"{path} describes a whole sweep; give a run's config.json, or train the sweep again "
            "with `jaxmt sweep run` and its sweep.json"
        )
    settings = flatten(content)
    # It may come from someone else's folder, and a folder must not be able to run code.
    if settings.pop("plugin", ""):
        raise InputError(f"{path} names a plugin, which JSON may not; give it with --plugin=FILE")
    settings = earlier_settings.as_config(settings)
    try:
        options = {key: declare_option(key, x) for key, x in settings.items() if is_option(key)}
        return convert_all(settings, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_python(path: Path) -> bool:
    """Return True if a config file is code to run, rather than JSON or YAML."""
    return path.suffix.lower() not in (".json", *yaml_files.SUFFIXES)


def _states_seeds(settings: Settings) -> bool:
    """Return True if the config assigns sweep.seeds, even if it assigns the default's value."""
    default = SETTINGS["sweep.seeds"].default
    return flatten(settings).get("sweep.seeds", default) is not default


def find_config(spec: str) -> tuple[Path, str]:
    """Return the config file and the variant, which may be empty, for a `spec` such as "luong:toy"
    or "my/config.py". A built-in name takes precedence over a file."""
    folder = built_in_folder()
    built_in = {x.relative_to(folder).as_posix()[:-3]: x for x in sorted(folder.rglob("*.py"))}
    head, _, tail = spec.rpartition(":")
    for name, variant in (spec, ""), (head, tail):
        if name in built_in or expand_user(name).is_file():
            path = built_in.get(name, expand_user(name))
            if variant and not is_python(path):
                raise InputError(f"{path} has no variant {variant}: only a Python config has any")
            return path, variant
    if spec and expand_user(spec).is_dir():
        raise InputError(
            f"the config {spec} is a folder; give a file, such as a run's config.json, or give "
            "`jaxmt sweep run` a sweep's sweep.copies to train that sweep again"
        )
    raise InputError(
        f"no config {head or spec}: give a file's path or a built-in name ({', '.join(built_in)})"
    )
