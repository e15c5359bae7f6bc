"""The names that jaxmt's folders own, and how such a folder is told from a user's.

A folder is recognised by what its files contain. A name is never enough, since other programs also
write a config.json, and the value of a format version is never looked at.
"""

import contextlib
import re
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import LOCK
from jaxmt.store.records import Json

# Not hidden, so that it shares the fate of the run when FOLDER/* is copied or deleted.
MIRROR_HISTORY = "mirror.history"
MIRROR_FOLDER = "jaxmt-mirror"  # the only name that a mirror uses at its URL
TRACKER_RECORD, TRACKER_LOCK = "tracker.json", ".tracker.lock"
COPIES = "sweep.copies"  # a sweep's copies of its config and plugin files
LOG = "log.txt"  # A sweep writes one for each trial. In a single run it can only be the user's.

# A run's files and folders, by the first part of their paths.
RUN_START = (
    "config.json",
    "manifest.json",
    "tokenizers",
    "word_counts.json",
    "links.npz",
    "trained_on.npz",
    "holdout",
)
RUN_SCORES = "result.json", "replacement.json", "eval"
RUN_METRICS = "metrics.jsonl", "modules.jsonl", "tensorboard", TRACKER_RECORD
RUN = *RUN_START, *RUN_SCORES, *RUN_METRICS, "checkpoints", MIRROR_HISTORY
SWEEP_OPTIONS = "choices.json", "systems.json"
SWEEP = (
    *("sweep.json", *SWEEP_OPTIONS, COPIES),
    *("added_scores", "slurm/jobs.json", ".cancel", MIRROR_HISTORY),
)

# Patterns for whole paths. They leave room for a user's own files in eval/ and holdout/.
EVALUATION = r"(result|replacement)\.json|(dev|test|longer)(\.[^/]+)?\.(txt|json)"
TRIAL = r"[^/]+/(seed|search)-[0-9]+"
REPORT = (
    r"report\.(json|md|csv|tex|html)|table\.(tex|md)"
    r"|report\.figures/(differences|by_[A-Za-z0-9_.]+|flops|scores|lengths|agreement"
    r"|dev_perplexity|loss|cost|attention)\.(pdf|png)"
    r"|report\.runs/[^/]+/seed-[0-9]+\.html"
)
_IN_A_RUN = (
    rf"(checkpoints|tokenizers|tensorboard|\.mirror)(/.+)?|eval/([^/]+/)?({EVALUATION})"
    r"|log(\.[0-9]+)?\.txt|weights\.safetensors|(export|checksums)\.json|\.tracker\.lock"
)
_IN_A_SWEEP = (
    rf"(report-[^/]+/)?({REPORT})|report\.(figures|runs)"
    rf"|(slurm|added_scores|sweep\.copies|\.mirror)(/.+)?|{TRIAL}"
)
_IN_ANOTHER_LIBRARYS_MODEL = (
    r"model\.(bin|safetensors)|README\.md|tokenizer\.py|(source|target)\.spm|spiece\.model"
    r"|(\w+_)?(config|tokenizer|vocab|vocabulary)\.json"
)


def is_run(folder: Path) -> bool:
    """Return True if jaxmt has begun a run or an export in the folder, however damaged it is."""
    has_failed = _json(folder / "result.json").keys() - {"cause"} == {"status", "reason"}
    return (
        {"format_version", "packages"} <= _json(folder / "manifest.json").keys()
        or any(folder.glob("checkpoints/*/progress/metadata"))
        or any(folder.glob("tensorboard/*.jaxmt"))
        or all((folder / x).is_file() for x in ("config.json", "tokenizers/source.json"))
        or _has_mirror_history_only(folder)
        or ((folder / LOCK).exists() and (has_failed or (folder / "word_counts.json").exists()))
        or is_planned_trial(folder)
    )


def is_sweep(folder: Path) -> bool:
    """Return True if the folder holds a sweep, even one whose sweep.json has been deleted."""
    return bool(planned_trials(folder)) or _has_mirror_history_only(folder) or has_trials(folder)


def _has_mirror_history_only(folder: Path) -> bool:
    """Return True if a restore from a mirror was cut short here. A restore writes mirror.history
    first, and config.json or sweep.json last."""
    history = folder / MIRROR_HISTORY
    if not history.is_file() or any((folder / x).exists() for x in ("config.json", "sweep.json")):
        return False
    first_line = history.read_text("utf-8", "replace").partition("\n")[0]
    return bool(re.fullmatch(rf"[0-9a-f]{{64}}|{TRIAL}", first_line))


def has_trials(folder: Path, rows: str = "*") -> bool:
    """Return True if a row's folder that matches the glob `rows` holds a trial."""
    return any(is_run(x) for kind in ("seed", "search") for x in folder.glob(f"{rows}/{kind}-*"))


def planned_trials(folder: Path) -> dict[str, set[str]]:
    """Return the names of each row's trial folders, or nothing if the folder has no sweep.json."""
    plan = _json(folder / "sweep.json")
    with contextlib.suppress(LookupError, TypeError):
        return {
            row["name"]: {f"seed-{seed}" for seed in row["seeds"]}
            | {f"search-{number}" for number, _ in enumerate(row.get("search", ()), 1)}
            for row in (plan["rows"] if "format_version" in plan else ())
        }
    return {}


def is_planned_trial(folder: Path) -> bool:
    """Return True if the folder is a ROW/seed-N or ROW/search-N that the sweep.json above it
    lists."""
    return bool(re.fullmatch(TRIAL, f"{folder.parent.name}/{folder.name}")) and (
        folder.name in planned_trials(folder.parents[1]).get(folder.parent.name, ())
    )


def is_report(folder: Path) -> bool:
    """Return True if the folder has a report.json as jaxmt writes it."""
    return {"rows", "shared_settings", "baseline"} <= _json(folder / "report.json").keys()


def is_result(path: Path) -> bool:
    """Return True if the file is a result.json as a run or an evaluation writes it."""
    result = _json(path)
    return "status" in result and ("dev" if result["status"] == "done" else "reason") in result


def held_out_pattern(run: Path) -> str:
    """Return a pattern for the paths of the dev and test sets that the run may have held out."""
    data = _json(run / "config.json").get("data")
    suffixes = r"[\w-]+|\w+-\w+\.\w+"
    if isinstance(data, dict):
        languages = (re.escape(str(data.get(f"{side}_lang"))) for side in ("source", "target"))
        pairs = (rf"{re.escape(x)}\.\w+" for x in str(data.get("pairs") or "").split(":") if x)
        suffixes = "|".join(["source", "target", *languages, *pairs])
    return rf"holdout/(dev|test)\.({suffixes})"


def is_part_of_run(run: Path, name: str) -> bool:
    """Return True if a run in that folder uses the relative path `name`, now or later."""
    return name in (*RUN, LOCK) or bool(re.fullmatch(f"{_IN_A_RUN}|{held_out_pattern(run)}", name))


def owner(folder: Path, name: str) -> str:
    """Return what kind of jaxmt folder `folder` is, if it reserves the relative path `name`: "run",
    "export", "sweep", "mirror", "checkpoint" or "model". Return "" if the name is free for the
    user."""
    if folder.name == MIRROR_FOLDER:
        return "mirror"
    if (folder / "checksums.json").is_file() and (folder / "progress/metadata").is_file():
        return "checkpoint"  # It may have been reached through a link, and lie outside its run.
    if is_part_of_run(folder, name) and is_run(folder):
        return "export" if (folder / "export.json").exists() else "run"
    rows = planned_trials(folder)
    if rows and (name in (*SWEEP, LOCK, *rows) or re.fullmatch(_IN_A_SWEEP, name)):
        return "sweep"
    has_weights = any((folder / x).is_file() for x in ("model.bin", "model.safetensors"))
    is_model = has_weights and (folder / "config.json").is_file()
    return "model" if is_model and re.fullmatch(_IN_ANOTHER_LIBRARYS_MODEL, name) else ""


def _json(path: Path) -> Json:
    """Return the file's JSON object, or an empty one if it is missing or holds anything else."""
    try:
        return files.read_json(path)
    except InputError:
        return {}
