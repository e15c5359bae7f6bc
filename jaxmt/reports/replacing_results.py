"""Whether a file of results may be replaced: only by a later state of the same trials."""

from pathlib import Path

from jaxmt.reports import stored_results
from jaxmt.reports.results import Results, Seed
from jaxmt.runtime.errors import InputError


def check_nothing_is_lost(path: Path, new: Results) -> None:
    """Refuse to store `new` over a file that has a finished trial which `new` lacks."""
    if not path.exists():
        return
    try:
        old = stored_results.read(path)
    except InputError:
        raise InputError(
            f"{path} exists and is not a file of results that can be read; choose another name"
        ) from None
    kept, had = _trials(new), _trials(old)
    if lost := [name for identity, name in had.items() if identity not in kept]:
        held = f"{lost[0]} of another sweep, or of an earlier state of this one"
    elif old.evaluation != new.evaluation:
        held = "the scores of another evaluation"
    elif not had and old.plan.name != new.plan.name:
        held = f"the sweep {old.plan.name}"
    else:
        return
    raise InputError(f"{path} holds {held}; choose another name, or delete that file first")


def _trials(results: Results) -> dict[str, str]:
    """Return the name of each finished trial, by its identity."""
    return {
        _identity(own.row.name, seed): f"{own.row.name}/seed-{seed.seed}"
        for own in results.rows
        for seed in own.done
    }


def _identity(row: str, seed: Seed) -> str:
    """Return what a trial keeps when it is renamed, trained longer or scored again.

    Its first line of training metrics has a measured speed, which no other run repeats. A trial
    that trained nothing is known by its name and its data.
    """
    first = next((line for line in seed.metrics if "target_tokens_per_second" in line), None)
    data = {name: split["sha256"] for name, split in seed.manifest.get("data", {}).items()}
    return repr((seed.seed, sorted(first.items())) if first else (row, seed.seed, data))
