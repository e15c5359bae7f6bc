"""A sweep's results as one small file, which can be reported and joined without its folders.

It holds no sentence of a corpus, and names files without saying where they are.
"""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from jaxmt.config.merging import merge
from jaxmt.config.settings import PATHS, portable, short_paths
from jaxmt.reports.breakdown import counted
from jaxmt.reports.results import Results, RowResults, Seed
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.sweep_folder import Plan, Row
from jaxmt.text import compression

_MARK = "jaxmt_results"
_COUNTED = "text_sha256", "lengths", "bleu_counts"


def write(results: Results, path: Path) -> None:
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path} exists and is not a file of results; choose another name")
    rows = _portable([own.row for own in results.rows])
    shared = {k: v for k, v in rows[0].config.items() if all(x.config.get(k) == v for x in rows)}
    content = {
        _MARK: migrate.FORMAT_VERSION,
        "plan": dataclasses.asdict(results.plan),
        "evaluation": results.evaluation,
        "choices": results.choices,
        "shared_settings": shared,
        "rows": [
            vars(own)
            | {
                "row": vars(row)
                | {"config": {k: v for k, v in row.config.items() if k not in shared}},
                "search_failures": list(map(_pathless, own.search_failures)),
                "seeds": [_seed(seed, results.evaluation) for seed in own.seeds],
            }
            for own, row in zip(results.rows, rows, strict=True)
        ],
    }
    text = files.json_text(content, ensure_ascii=False, separators=(",", ":")) + "\n"
    with files.replacing(path) as stream, compression.packing(stream, path) as packed:
        packed.write(text.encode())


def _portable(rows: list[Row]) -> list[Row]:
    """A path that the rows vary keeps enough of its parts to tell them apart."""
    varied = [key for key in PATHS if any(key in x.grid or key in x.overrides for x in rows)]
    short = {key: short_paths(key, [row.config[key] for row in rows]) for key in varied}

    def shortened(number: int, settings: dict[str, Any]) -> dict[str, Any]:
        return portable(settings) | {key: short[key][number] for key in varied if key in settings}

    return [
        dataclasses.replace(
            row,
            config=shortened(number, row.config),
            grid=shortened(number, row.grid),
            overrides=shortened(number, row.overrides),
        )
        for number, row in enumerate(rows)
    ]


def _pathless(reason: str) -> str:
    return re.sub(r"(?<![\w/])/(?:[^\s/]+/)+", "", reason)


def _seed(seed: Seed, evaluation: str) -> dict[str, Any]:
    result = seed.result and {key: x for key, x in seed.result.items() if key != "examples"}
    split = "test" if result and result["test"] else "dev"
    own = counted(seed, split, evaluation) if result else None
    return {
        "seed": seed.seed,
        "result": result,
        "failure": seed.failure and seed.failure | {"reason": _pathless(seed.failure["reason"])},
        "manifest": seed.manifest,
        "metrics": seed.metrics if result else [],
        "counted": {split: {key: own[key] for key in _COUNTED}} if own else {},
    }


def read(path: Path) -> Results:
    content = _content(path)
    migrate.check_version(content[_MARK], path)
    try:
        shared = content["shared_settings"]
        whole = [x["row"] | {"config": shared | x["row"]["config"]} for x in content["rows"]]
        plan = Plan.from_json(content["plan"] | {"rows": whole}, path)
        for row in plan.rows:
            _check_settings(row, path)
        rows = [
            RowResults(**own | {"row": row, "seeds": [_read_seed(x, row) for x in own["seeds"]]})
            for own, row in zip(content["rows"], plan.rows, strict=True)
        ]
        plan = dataclasses.replace(plan, rows=[])
        return Results(plan, rows, content["evaluation"], content["choices"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None


def _read_seed(stored: dict[str, Any], row: Row) -> Seed:
    seed = Seed(**stored)
    result = seed.result and migrate.result(seed.result, row.config)
    return dataclasses.replace(seed, result=result, manifest=migrate.manifest(seed.manifest))


def _check_settings(row: Row, path: Path) -> None:
    """The file may have been edited, or be from a later release."""
    try:
        merge(row.config)
    except InputError as error:
        raise InputError(f"{path}, row {row.name}: {error}") from None


def _content(path: Path) -> dict[str, Any]:
    try:
        with compression.reading(path) as stream:
            content = json.loads(stream.read())
    except InputError:
        raise
    except (ValueError, *compression.DAMAGE) as error:
        raise InputError(f"{path} is damaged, or no file of results: {error}") from None
    if not isinstance(content, dict) or _MARK not in content:
        raise InputError(f"{path} is not a file of results, as `sweep report --store` writes")
    return content


def _is_ours(path: Path) -> bool:
    try:
        return bool(_content(path))
    except InputError:
        return False
