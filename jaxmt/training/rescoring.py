"""Scoring a finished run's best checkpoint again, without training."""

from typing import Any

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.inference import length_limit
from jaxmt.runtime.notices import Notice
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.data_checks import warnings_again
from jaxmt.tasks.held_out import check_held_out, load_held_out_again
from jaxmt.tasks.task import task_of


def score_again(run: RunFolder, config: Config, evaluation: str = "") -> None:
    """On `config`'s held-out data, as it decodes. Without a name for the `evaluation`, the scores
    and the settings replace the run's own."""
    task = task_of(config)
    loaded = task.restore([run], "best")
    tokenizers = loaded.engine.network.tokenizers
    splits = load_held_out_again(config, run) if evaluation or config.train.evaluate else {}
    check_held_out(tokenizers, splits)
    scores = task.evaluate(loaded.engine, loaded.weights, splits, run, evaluation)
    scores["warnings"] = warnings_again(run, config, splits, tokenizers)
    scores["warnings"] += length_limit.notices(scores)
    outdated = "longer", "lower_is_better", TEST_PREFIX  # other files or metrics may have none
    result = {key: x for key, x in (run.result() or {}).items() if not key.startswith(outdated)}
    if loaded.steps != [(member.result() or {}).get("best_step") for member in loaded.members]:
        result |= {"best_step": loaded.steps[0], "best_was_damaged": True}
    if used := [key for key in plugins.in_use(config) if not key.startswith("train.")]:
        result["parts"] = plugins.hashes(config, used)
    if not evaluation and config.train.best_metric != "perplexity":
        result.setdefault("picked_with", run.config().decode.to_dict())
        scores["warnings"] += _of_picking(result["picked_with"], config)
    run.write_result(result | scores, evaluation, None if evaluation else config)


def _of_picking(then: dict[str, Any], config: Config) -> list[Notice]:
    """Dev outputs are searched with a beam of their own, no MBR, and batches of any size."""
    unused = {"beam_size", "batch_size", "scores", *(x for x in then if x.startswith("mbr"))}
    keys = sorted(then.keys() - unused)
    if not (old := [f"decode.{x}={then[x]}" for x in keys if config.decode.get(x) != then[x]]):
        return []
    message = (
        f"The best checkpoint was picked by dev {config.train.best_metric} with {', '.join(old)}. "
        "A new run with today's settings might pick another."
    )
    return [Notice(kind="picked_otherwise", message=message)]
