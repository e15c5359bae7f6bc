"""The speeds that jaxmt is held to, as factors over another program in the same run."""

from typing import Any

# name: the part, its ratio, and the least that this must be
TARGETS = {
    "Transformer search, beside CTranslate2": ("search", "peer", 0.7),
    "Translation, beside the peer": ("translation", "peer", 2),
    "One line, beside the first release": ("one_line", "release", 7.6 / 3),
    "Training over all turns, beside the peer": ("training", "peer", 1.5),
    "Transformer training over all turns, beside the peer": ("transformer", "peer", 1.3),
    "Four trials, beside the peer": ("trials", "peer", 1.5),
    "The toy table, beside the first release": ("table", "release", 2),
    "Hierarchical search, beside the full softmax's": ("hierarchical", "softmax", 1),
    "The dry run of 1,000 trials, beside the first release": ("many_trials", "dry_run", 72 / 5),
    "The report of 1,000 trials, beside the first release": ("many_trials", "report", 197 / 30),
}


def verdicts(results: dict[str, Any]) -> dict[str, Any]:
    """For the targets that were measured."""
    return {
        name: {"ratio": ratio, "must": round(least, 2), "met": ratio >= least}
        for name, (part, other, least) in TARGETS.items()
        if (ratio := results.get(part, {}).get("ratios", {}).get(other))
    }
