"""The speeds that jaxmt should reach, as factors over another program in the same benchmark."""

from typing import NamedTuple

from experiments.benchmark.processes import Figures


class Target(NamedTuple):
    label: str  # its name in the results
    part: str
    ratio: str  # the key under that part's "ratios"
    minimum: float


TARGETS = [
    Target("Transformer search, beside CTranslate2", "search", "peer", 0.7),
    Target("Translation, beside the peer", "translation", "peer", 2),
    Target("One line, beside the first release", "one_line", "release", 7.6 / 3),
    Target("Training over all turns, beside the peer", "training", "peer", 1.5),
    Target("Transformer training over all turns, beside the peer", "transformer", "peer", 1.3),
    Target("Four trials, beside the peer", "trials", "peer", 1.5),
    Target("The toy table, beside the first release", "table", "release", 2),
    Target("Hierarchical search, beside the full softmax's", "hierarchical", "softmax", 1),
    Target(
        "The dry run of 1,000 trials, beside the first release", "many_trials", "dry_run", 72 / 5
    ),
    Target(
        "The report of 1,000 trials, beside the first release", "many_trials", "report", 197 / 30
    ),
]


def verdicts(results: Figures) -> Figures:
    """Return, for each target that was measured, its ratio and whether that meets the target."""
    return {
        target.label: {
            "ratio": ratio,
            "must": round(target.minimum, 2),
            "met": ratio >= target.minimum,
        }
        for target in TARGETS
        if (ratio := results.get(target.part, {}).get("ratios", {}).get(target.ratio))
    }
