"""What several experiments share: command-line options, and the record of the software."""

import argparse
import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxmt.config.merging import Flat
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.manifest import Manifest


def add_set_option(
    parser: argparse.ArgumentParser, summary: str = "settings to change, such as train.steps=100"
) -> None:
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help=summary)


def add_torch_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--torch",
        type=Path,
        default=sys.executable,
        metavar="PYTHON",
        help="a Python that has torch installed (default: this one)",
    )


def check_new_folder(folder: Path) -> None:
    """Refuse a path for output that is a file, or a folder with anything in it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; name a new folder")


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


def run_with_progress(name: str, main: Callable[[], None]) -> None:
    """Run an experiment's `main` with jaxmt's progress shown. A mistake in the input ends it with
    one line, which begins with the experiment's `name`."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxmt").setLevel(logging.INFO)
    try:
        main()
    except InputError as error:
        sys.exit(f"{name}: {error}")
