"""What a mirror holds of a folder, as the SHA-256 of each file by name."""

import hashlib
import json
import re
from collections.abc import Container

from jaxmt.store.ownership import names

Contents = dict[str, str]

TOP = "."  # the name of the run or sweep itself; a trial's is ROW/seed-N or ROW/search-N
RUN, SWEEP, RESULT = "config.json", "sweep.json", "result.json"
# A run's or a sweep's files and folders, by their first part. Logs grow; the others are replaced.
ESSENTIAL = *names.RUN_START, SWEEP
SCORES = *names.RUN_SCORES, "choices.json"
LOGS = *names.RUN_METRICS, names.LOG
CHECKPOINTS = "checkpoints"
EVERYTHING = *ESSENTIAL, *SCORES, *LOGS, CHECKPOINTS


def first_part(name: str) -> str:
    return name.partition("/")[0]


def is_file_name(name: str) -> bool:
    """Whether the name is that of a run's or sweep's own file, and stays inside the folder."""
    if first_part(name) == CHECKPOINTS and step_of(name) is None:
        return False
    return first_part(name) in EVERYTHING and _stays_inside(name)


def is_trial_name(name: str) -> bool:
    return bool(re.fullmatch(names.TRIAL, name)) and _stays_inside(name)


def _stays_inside(name: str) -> bool:
    return all(re.fullmatch(r"[^.\\:\0][^\\:\0]*", part) for part in name.split("/"))


def step_of(name: str) -> int | None:
    found = re.match(rf"{CHECKPOINTS}/([0-9]+)/", name)
    return int(found[1]) if found else None


def whole_steps(contents: Contents, objects: Container[str]) -> set[int]:
    """The checkpoints whose files are all among the objects."""
    lacking = {step_of(name) for name, digest in contents.items() if digest not in objects}
    return {step for step in map(step_of, contents) if step is not None and step not in lacking}


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
