"""What several experiments share: command-line options, and the record of the software."""

import argparse
import json
from pathlib import Path
from typing import Any

from jaxmt.config.merging import Flat
from jaxmt.runtime import files
from jaxmt.store.manifest import Manifest


def add_set_option(
    parser: argparse.ArgumentParser, summary: str = "settings to change, such as train.steps=100"
) -> None:
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help=summary)


def changed_settings(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the settings that `--set` gives, by dotted key."""
    return dict(setting.partition("=")[::2] for setting in arguments.set)


def config_flags(settings: Flat) -> list[str]:
    """Return the `--config.KEY=VALUE` flags that pass these settings to a jaxmt command."""
    return [f"--config.{key}={value}" for key, value in settings.items()]


def software() -> dict[str, Any]:
    """Return the versions of jaxmt and its libraries, as a run's manifest.json records them."""
    manifest = Manifest().with_current_software().to_json()
    return {key: value for key, value in manifest.items() if key != "format_version"}


def print_and_store(results: dict[str, Any], output: Path | None) -> None:
    """Print the results as JSON, and also write them to `output` if there is one."""
    print(json.dumps(results, indent=1))
    if output:
        files.write_json(output, results)
