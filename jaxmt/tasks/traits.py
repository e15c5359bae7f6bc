"""Facts about a task that follow from its config alone.

Nothing here reads data or imports JAX, so every other module can ask these questions. A `side` is
0 for the source and 1 for the target.
"""

from jaxmt.config.schema import Config, TaskKind
from jaxmt.config.settings import SETTINGS, trains
from jaxmt.metrics.applications import METRICS
from jaxmt.store.results import AlignmentStep
from jaxmt.store.run_folder import RunFolder, Tokenizers

SOURCE, TARGET = 0, 1
SIDE_NAMES = "source", "target"


# What the model reads and writes


def has_source(config: Config) -> bool:
    """Return True if examples are pairs, and False for a language model, which has only lines."""
    return config.task_kind is not TaskKind.LANGUAGE_MODEL


def side_names(config: Config) -> tuple[str, ...]:
    """Return the names of the sides that an example has: "source", if it has one, and "target"."""
    return SIDE_NAMES if has_source(config) else SIDE_NAMES[TARGET:]


def is_encoder_decoder(config: Config) -> bool:
    """Return True for translation and the applications (summarising, parsing, speech, images and so
    on), and False for a language model or a plugin task."""
    return config.task_kind in (TaskKind.TRANSLATION, TaskKind.APPLICATION)


def is_plugin_task(config: Config) -> bool:
    """Return True if the user's own `PluginTask` defines the model and its loss."""
    return config.task_kind is TaskKind.PLUGIN


def sources_are_files(config: Config) -> bool:
    """Return True if each source line is the path of a recording, an image or a feature grid."""
    return config.data.source != "text"


def text_sides(config: Config) -> tuple[int, ...]:
    """Return the sides that hold running text, as opposed to paths, labels, trees or formulas."""
    is_text = {
        SOURCE: has_source(config) and not sources_are_files(config),
        TARGET: config.data.target == "text" and config.model.output != "class",
    }
    return tuple(side for side in is_text if is_text[side])


def written_languages(config: Config) -> tuple[str, str]:
    """Return the codes of the source's and the target's language, each empty if it is not known.

    A language model's files need not name a language, so its default code says nothing.
    """
    data = config.data
    if has_source(config):
        return data.source_lang, data.target_lang
    return "", "" if data.target_lang == SETTINGS["data.target_lang"].default else data.target_lang


def uses_moses(config: Config, side: int) -> bool:
    """Return True if the Moses tokeniser is applied to this side. Sides above 1 are further
    references, which are treated as the target is."""
    if config.data.tokenize != "moses":
        return False
    return not has_source(config) or min(side, TARGET) in text_sides(config)


def predicts_plain_tokens(config: Config) -> bool:
    """Return True if the model's loss is that of one softmax over the target vocabulary at each
    step. It is not for a plugin task, a classifier, a pointer or a model that spells words."""
    model = config.model
    has_softmax = model.output in ("softmax", "hierarchical") and model.speller == "none"
    return has_softmax and not is_plugin_task(config)


def aligns_words(config: Config) -> bool:
    """Return True if source and target are both sequences of words, which attention can align."""
    return (
        is_encoder_decoder(config)
        and not sources_are_files(config)
        and config.model.embedder != "sentences"
        and config.model.output != "class"
        and config.data.target != "tree"
    )


def translates(config: Config) -> bool:
    """Return True if the task is translation between words, in which a target says what its source
    says at a similar length. A task with an application's metric, such as ROUGE, is not."""
    return aligns_words(config) and config.decode.metric not in METRICS


# How the model learns


def is_ngram_model(config: Config) -> bool:
    """Return True for a language model that counts n-grams, and so has no neural network."""
    return not has_source(config) and config.model.decoder == "counts"


def takes_updates(config: Config) -> bool:
    """Return True if the run trains a neural network by gradient updates."""
    return not is_ngram_model(config) and trains(config)


def learns_from_data(config: Config) -> bool:
    """Return True if the run trains or counts, and False if it only scores a trained model."""
    return is_ngram_model(config) or trains(config)


def lacks_training_data(config: Config) -> bool:
    """Return True if a trained model is only scored, and only a test set is given. The test set
    then stands in wherever training data is read."""
    data = config.data
    has_only_test_set = data.corpus == "none" and bool(data.test) and not data.train
    return has_only_test_set and not learns_from_data(config)


def context_length(config: Config) -> int:
    """Return the most tokens that a Transformer language model reads at once, or 0 for a language
    model that carries its state from one window to the next."""
    transformer = config.model.transformer
    if config.model.decoder != "transformer" or transformer.positions == "relative":
        return 0
    return transformer.context or config.train.window


# Unknown words


def is_word_language_model(config: Config) -> bool:
    """Return True for a neural language model whose vocabulary is the training text's words."""
    is_neural = not has_source(config) and not is_ngram_model(config)
    return is_neural and not config.model.pretrained and config.data.units == "words"


def needs_unknown_words(config: Config) -> tuple[bool, bool]:
    """Return, for the source and the target, whether training must contain unknown words for the
    model to learn what to do with one."""
    model, annotation = config.model, config.data.annotation
    return (
        model.embedder == "hybrid" or annotation == "copyable",
        model.speller != "none" or annotation != "none" or is_word_language_model(config),
    )


def sides_with_unknown_words(config: Config, tokenizers: Tokenizers) -> list[int]:
    """Return the sides on which a word outside the vocabulary is lost to the model. A model that
    spells words out or points at them does not need to know them."""
    if config.model.output == "pointer":
        return []
    return [side for side in text_sides(config) if not tokenizers[side].depth]


# Word alignment. A target word is aligned either by the attention of the decoder step that emits
# it ("emit") or by that of the next step, which reads it ("read").


def chooses_alignment(config: Config) -> bool:
    """Return True if the dev set decides which decoder step's attention aligns a target word."""
    return (
        config.decode.alignment == "auto"
        and config.model.attention.window != "none"
        and config.model.output != "pointer"
        and aligns_words(config)
    )


def default_alignment(config: Config) -> AlignmentStep | None:
    """Return which decoder step's attention aligns a target word until a dev set has chosen.

    "emit" is the step that outputs the word, and "read" is the next. None means that there is no
    attention. Unless decode.alignment names a step, the rule is Luong et al.'s: "read" if attention
    follows a recurrent step and scores by content, and "emit" otherwise.
    """
    attention = config.model.attention
    if attention.window == "none":
        return None
    if config.decode.alignment != "auto":
        return "read" if config.decode.alignment == "read" else "emit"
    follows_step = config.model.decoder == "recurrent" and attention.order == "after"
    if chooses_alignment(config) and follows_step and attention.score != "location":
        return "read"
    return "emit"


def alignment_is_a_guess(run: RunFolder) -> bool:
    """Return True if a dev set should choose which decoder step's attention aligns the run's words,
    but none has, so that the run still uses the default."""
    if not chooses_alignment(run.config()):
        return False
    return not (run.alignments().alignment and "dev" in run.read_manifest().data)
