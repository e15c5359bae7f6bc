"""The option with which an experiment's settings can be changed."""

import argparse


def add_settings(parser: argparse.ArgumentParser, summary: str = "changes to the settings") -> None:
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help=summary)


def settings_of(given: argparse.Namespace) -> dict[str, str]:
    return dict(setting.partition("=")[::2] for setting in given.set)
