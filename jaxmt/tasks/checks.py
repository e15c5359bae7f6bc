"""A config whose settings also make sense together."""

from jaxmt.config.merging import Settings, merge
from jaxmt.config.parts import ENDING
from jaxmt.config.schema import Config
from jaxmt.config.settings import changed, listed, matching, trains
from jaxmt.models import architecture
from jaxmt.models.pretrained import models as pretrained
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import rare_words
from jaxmt.tasks.task import task_of

# With any of these, the training pairs are not line for line those of one corpus.
SELECTING = matching("data.holdout data.mix data.tags data.drop_* data.max_ratio")
MAX_WEIGHT_RATIO = 1000


def resolve(*layers: Settings) -> Config:
    """As `merge`, and refuses values that do not go together. A setting that is still "auto" gets
    its fixed value."""
    config = merge(*layers or [{}])
    if problem := _conflict(config):
        raise InputError(problem)
    return config


def settled(config: Config, run: RunFolder | None = None) -> Config:
    """Return `config` with the architecture of its pretrained model, which a `run` that has begun
    remembers."""
    if config.model.pretrained:
        begun = run if run and run.has_begun() else None
        config = resolve(config, pretrained.architecture(config, begun))
    return config


def _conflict(config: Config) -> str | None:
    data, model, train = config.data, config.model, config.train
    has_dev = train.evaluate and (data.dev or data.holdout or not data.train)
    if not (trains(config) or model.pretrained):
        return "train.epochs must be above 0, except to score model.pretrained as it is"
    task = task_of(config)
    if problem := task.conflict() or architecture.conflict(model) or rare_words.conflict(config):
        return problem
    if problem := _of_corpora(config):
        return problem
    if data.source_lang == data.target_lang and data.format == "parallel" and task.sides[1:]:
        both = f"data.source_lang and data.target_lang are both {data.source_lang!r}"
        return f"{both}, which suits only a table, with its data.format"
    if train.best_metric == "score" and config.decode.metric == "bleu":
        return "train.best_metric=score needs another decode.metric than bleu"
    if data.split_hyphens and data.tokenize != "moses":
        return "data.split_hyphens is an option of the Moses tokeniser: set data.tokenize=moses"
    if architecture.shares_inputs(model.tie_embeddings) and data.target_vocab_size:
        tied = f"model.tie_embeddings={model.tie_embeddings}"
        return f"{tied} has one vocabulary, so data.target_vocab_size must be 0"
    if train.lora.rank and not (model.pretrained or train.init_from):
        return "train.lora.rank adapts a trained model: set model.pretrained or train.init_from"
    if 0 < train.batch_tokens <= data.max_length:
        return "train.batch_tokens must be above data.max_length, to hold the longest pair"
    if train.schedule == "inverse_sqrt" and not train.warmup_steps:
        return "train.schedule=inverse_sqrt needs train.warmup_steps"
    if train.extra_epochs and train.schedule not in (*ENDING, "halving"):
        repeats = "train.extra_epochs repeats a linear, cosine or halving schedule"
        return f"{repeats}; raise train.epochs instead"
    if train.schedule == "plateau" and not has_dev:
        return "train.schedule=plateau needs dev scores: set data.dev and train.evaluate"
    if train.patience and not has_dev:
        return "train.patience needs dev scores: set data.dev and train.evaluate"
    # Slurm may send the warning up to a minute early.
    if 60 * config.slurm.minutes <= config.slurm.warning_seconds + 60:
        return "slurm.minutes leaves no time to train before slurm.warning_seconds"
    return None


def _of_corpora(config: Config) -> str | None:
    data, selecting = config.data, changed(config, SELECTING)
    if data.source != "text" and (of_text := [x for x in selecting if x != "data.holdout"]):
        return f"{of_text[0]} does not go with data.source"
    count, weights = 1 + len(listed(data.mix)), list(map(float, listed(data.weights)))
    for key in "weights", "tags":
        if len(listed(data[key])) not in (0, count):
            return f"data.{key} needs {count} items: the first corpus's, then those of data.mix"
    if weights and not 0 < max(weights) <= MAX_WEIGHT_RATIO * min(weights):
        return f"data.weights must be above 0, and within {MAX_WEIGHT_RATIO} times each other"
    if 0 < data.max_ratio < 1:
        return "data.max_ratio is the longer side over the shorter: at least 1, or 0 for any"
    names = [item.partition("=")[0].lower() for item in listed(data.tests)]
    if len({"replaced", "log_probs", *names}) < len(names) + 2:  # those name other files in eval/
        return "data.tests cannot have a name twice, nor replaced or log_probs"
    if data.test_longer and "longer" in names:
        return "data.test_longer makes the test set named longer, so data.tests cannot have one"
    if data.test_longer and data.source != "text":
        return f"data.test_longer counts words, and data.source={data.source} has none"
    return None
