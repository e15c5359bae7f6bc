"""`check`."""

import textwrap
from argparse import Namespace
from typing import Any

from jaxmt.metrics.tables import NOTHING, Table, filled
from jaxmt.reports.formats import as_text
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.sweeps import checking
from jaxmt.tasks.automatic import describe_choices
from jaxmt.tasks.training_data import describe_dropped


def check(arguments: Namespace) -> int:
    found, refusal = checking.check(arguments.config, arguments.overrides, arguments.only)
    if arguments.json:
        print(files.json_text(found))
    else:
        print(
            *(as_text(_table(entry, bool(found["data"][1:]))) for entry in found["data"]), sep="\n"
        )
        lines = [f"Warning ({x['kind']}): {x['message']}" for x in found["warnings"]]
        for line in lines or ["No warnings."]:
            print(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    if refusal:
        raise InputError(f"training would be refused: {refusal}")
    return 0


def _table(entry: dict[str, Any], names_rows: bool) -> Table:
    splits, train = entry["splits"].values(), entry["splits"].get("train")

    def sides(key: str, form: str) -> list[str]:
        return [" → ".join(format(x, form) for x in own[key].values()) or NOTHING for own in splits]

    columns = {
        "Split": list(entry["splits"]),
        "Name": [own["name"] for own in splits],
        "Lines": [f"{own['lines']:,}" for own in splits],
        "Mean words": sides("mean_words", ".1f"),
        "Most words": sides("most_words", ","),
        "Unknown": sides("unknown_share", ".1%"),
        "In training": [
            NOTHING if (x := own.get("in_training")) is None else f"{x:,}" for own in splits
        ],
    }
    notes = [f"Read {own['read_as']}." for own in splits if own["read_as"]]
    for name, own in entry["splits"].items():
        notes.append(f"From {name}: " + " → ".join(f"{x[:200]!r}" for x in own["example"].values()))
    notes += filter(None, [train and describe_dropped(train["dropped"])])
    if entry["chosen"]:
        notes.append(f"Left to jaxmt: {describe_choices(entry['chosen'])}.")
    return filled(f"For {', '.join(entry['rows'])}" if names_rows else "", columns, notes)
