"""The registry of parts. A slot is a setting that chooses a part, and its first part is the
default. A slot's allowed values, and which settings have an effect, follow from this file.

`reads` and `ignores` hold space-separated settings or patterns, and "-KEY" excludes a setting
again. A setting that some part reads has an effect only while such a part is in use. A part's
constructor receives the setting if it has a parameter named like the key's last word.
"""

from typing import NamedTuple

PLUGIN = "plugin:"


class Part(NamedTuple):
    """One of jaxmt's own choices for a setting that selects a part, such as "gru" for
    model.cell."""

    home: str = ""  # "module:name" in jaxmt.nn, imported only when the part is built
    reads: str = ""
    ignores: str = ""  # settings that have no effect with this part, though another reads them


class PluginContract(NamedTuple):
    """What a setting requires of a user's part, "plugin:NAME", and what it passes to that part."""

    kind: str  # what messages and `check_part` call such a part
    offers: str = ""  # keyword arguments that the part gets if it names them, besides options
    methods: str = ""  # the methods that it must have; "a|b" requires either one
    inputs: int = 0  # the number of positional arguments that come first
    reads: str = ""
    ignores: str = ""


class Slot(NamedTuple):
    """A setting that selects a part: jaxmt's choices by name, and what a plugin must provide."""

    parts: dict[str, Part]
    contract: PluginContract | None = None  # None if the slot takes no plugin


def _plain_choices(*names: str, contract: PluginContract | None = None, reads: str = "") -> Slot:
    """Return the registry's entry for a setting whose choices are only names, with no class to
    build.

    The first name is the default. The settings in `reads` have an effect only with one of the
    others. `contract` is given if the setting also takes a plugin.
    """
    return Slot({name: Part(reads=reads if n else "") for n, name in enumerate(names)}, contract)


def _within(section: str, names: str) -> str:
    """Prefix each name with its section: ("model", "cell bridge") gives "model.cell model.bridge ".
    The trailing space lets such lists be joined with +."""
    return " ".join(f"{section}.{name}" for name in names.split()) + " "


_ATTENTION = _within("model.attention", "radius gaussian scale slots")
_LOOKING_UP = "decode.dictionary decode.learn_dictionary "
_ATTENDING = _within("model.attention", "score normalizer order") + _LOOKING_UP
_ATTENDING += _within("decode", "replace_unk alignment coverage_penalty")
_LSTM = _within("model", "cap_input_gate clip_state clip_state_gradient")
_LINKS = "model.residual model.layer_norm "
_SIZE, _LAYERS = "model.encoder_size ", "model.encoder_layers "
_TRANSFORMER = "model.transformer.* "
_TRANSFORMER += _within(
    "-model.transformer", "context memory slots rotary_base buckets max_distance"
)
_TRANSFORMER_ENCODER = _TRANSFORMER + "-model.transformer.source_attention "
_WINDOWED = "model.transformer.context decode.stride "
GATED = "swiglu", "geglu"
_SPELLING = _within("model.characters", "vocab_size max_length embed_size")
_LETTER_LSTM = _SPELLING + "model.characters.hidden_size model.characters.num_layers "
_MOMENTS = "train.adam_beta2 train.adam_epsilon"

_SCORE = PluginContract(
    "score", "size memory_size rngs window score order", "keys __call__", reads=_ATTENTION
)
_NORMALIZER = Slot(
    {"softmax": Part("attention.normalizers:softmax")},
    PluginContract("normalizer", "rngs", inputs=2),
)
_CELL = PluginContract("cell", "rngs", "gates project", inputs=2)
_BLOCK = "size causal depth rngs "
_ATTENTION_BLOCK = _BLOCK + "memory_size heads head_size"
_IN_AN_UPDATE = "model batch step source_vocabulary target_vocabulary "
_CELLS = {
    "lstm": Part("recurrent.cells:LSTM", _LSTM),
    "gru": Part("recurrent.cells:GRU"),
    "rnn": Part("recurrent.cells:RNN"),
    "elman": Part("recurrent.cells:Elman"),
    "deep_rnn": Part("recurrent.cells:DeepTransition"),
    "nas": Part("recurrent.cells:NAS"),
    "mogrifier": Part("recurrent.cells:Mogrifier", _LSTM + "model.mogrifier.*"),
}

SLOTS: dict[str, Slot] = {
    "task": _plain_choices("auto", contract=PluginContract("task", methods="build loss predict")),
    "data.source": Slot(
        {
            "text": Part(),
            "audio": Part(reads="data.audio.* data.reduction"),
            "image": Part(reads="data.image.* data.reduction"),
            "features": Part(),
        }
    ),
    "data.tokenize": _plain_choices("none", "moses", reads="data.split_hyphens"),
    "data.units": Slot(
        {
            "words": Part(),
            "bpe": Part(reads="data.merges data.joint data.bpe_dropout", ignores=_LOOKING_UP),
            "unigram": Part(
                reads="data.joint data.sampling_alpha", ignores=_LOOKING_UP + "data.min_count"
            ),
            "sentencepiece": Part(ignores=_LOOKING_UP + "data.*vocab_size data.min_count"),
            "characters": Part(ignores=_LOOKING_UP),
        },
        PluginContract("tokenizer", inputs=1, ignores=_LOOKING_UP),
    ),
    "data.annotation": _plain_choices("none", "copyable", "posall", "posunk", reads=_LOOKING_UP),
    "model.embedder": Slot(
        {
            "words": Part(),
            "char_lstm": Part("characters:CharacterLSTM", _LETTER_LSTM),
            "char_cnn": Part(
                "characters:CharacterCNN",
                _SPELLING + _within("model.characters", "widths filters highways"),
            ),
            "hybrid": Part("characters:CharacterLSTM", _LETTER_LSTM),
            "sentences": Part(reads="model.memory.words"),
        }
    ),
    "model.encoder": Slot(
        {
            "recurrent": Part(
                "encoders:RecurrentEncoder",
                _SIZE + _LAYERS + _LINKS + _within("model", "encoder_cell bidirectional reverse_*"),
            ),
            "bag": Part("encoders:BagEncoder", _SIZE + _LAYERS),
            "convolutional": Part(
                "encoders:ConvolutionalEncoder", _SIZE + _LAYERS + "model.convolution.*"
            ),
            "transformer": Part(
                "transformer.stacks:TransformerEncoder", _SIZE + _LAYERS + _TRANSFORMER_ENCODER
            ),
            "none": Part(),
            "pyramidal": Part("speech_and_images:PyramidalEncoder", _SIZE + "model.encoder_cell"),
            "grid": Part("speech_and_images:GridEncoder", _SIZE + "model.grid.*"),
            "memory": Part("reasoning:MemoryEncoder", _SIZE + "model.memory.slots"),
            "comparing": Part("reasoning:ComparingEncoder", _SIZE),
        },
        PluginContract(
            "encoder", "input_size size num_layers rngs", "__call__", reads=_SIZE + _LAYERS
        ),
    ),
    "model.decoder": Slot(
        {
            "recurrent": Part(
                "decoders:RecurrentDecoder",
                _LINKS + _within("model", "cell bridge readout sum_layers state_* weight_dropout"),
            ),
            "transformer": Part(
                "transformer.stacks:TransformerDecoder",
                _TRANSFORMER,
                "model.attention.order model.attention.scale",
            ),
            "feed_forward": Part("predictors:FeedForward", "model.order model.feed_forward.*"),
            "counts": Part(
                reads="model.order model.smoothing",
                ignores="model.* train.* -train.evaluate "
                "-model.encoder -model.decoder -model.order -model.smoothing -model.add_k",
            ),
        },
        PluginContract(
            "decoder",
            "input_size size num_layers memory_size rngs",
            "start __call__",
            ignores="model.summary model.attention.* -model.attention.window",
        ),
    ),
    "model.cell": Slot(_CELLS, _CELL),
    "model.encoder_cell": Slot({"same": Part(reads="model.cell"), **_CELLS}, _CELL),
    "model.readout": Slot(
        {
            "auto": Part(),
            "linear": Part("recurrent.readouts:Linear"),
            "tanh": Part("recurrent.readouts:TanhReadout"),
            "relu": Part("recurrent.readouts:Rectified"),
            "mlp": Part("recurrent.readouts:MLP"),
            "maxout": Part("recurrent.readouts:Maxout"),
        }
    ),
    "model.attention.window": Slot(
        {
            "global": Part("attention.windows:Global", _ATTENDING),
            "local_m": Part("attention.windows:Monotonic", _ATTENDING + "model.attention.radius"),
            "local_p": Part(
                "attention.windows:Predictive",
                _ATTENDING + _within("model.attention", "radius gaussian scale_centre"),
            ),
            "none": Part(reads="model.summary"),
        },
        _SCORE._replace(kind="window", methods="__call__", reads=_ATTENDING + _ATTENTION),
    ),
    "model.attention.score": Slot(
        {
            "general": Part("attention.scores:General", "model.attention.scale"),
            "mult": Part("attention.scores:General", "model.attention.scale"),
            "dot": Part("attention.scores:Dot", _within("model.attention", "scale learn_scale")),
            "concat": Part("attention.scores:Concat"),
            "location": Part(
                "attention.scores:Location", _within("model.attention", "slots share_last_slot")
            ),
        },
        _SCORE,
    ),
    "model.attention.normalizer": _NORMALIZER,
    "model.attention.order": Slot({"after": Part(reads="model.input_feeding"), "before": Part()}),
    "model.transformer.score": _plain_choices("scaled_dot", contract=_SCORE),
    "model.transformer.normalizer": _NORMALIZER,
    "model.transformer.feedforward": _plain_choices(
        "standard", contract=PluginContract("feedforward", _BLOCK + "feedforward_size")
    ),
    "model.transformer.self_attention": _plain_choices(
        "standard", contract=PluginContract("self_attention", _ATTENTION_BLOCK)
    ),
    "model.transformer.source_attention": _plain_choices(
        "standard", contract=PluginContract("source_attention", _ATTENTION_BLOCK)
    ),
    "model.transformer.positions": Slot(
        {
            "sinusoids": Part("transformer.positions:Sinusoids", _WINDOWED),
            "learned": Part("transformer.positions:Learned", _WINDOWED + "model.transformer.slots"),
            "relative": Part(
                reads="model.transformer.memory", ignores="model.transformer.sliding_window"
            ),
            "split_sinusoids": Part("transformer.positions:SplitSinusoids", _WINDOWED),
            "rotary": Part(
                "transformer.positions:Rotary", _WINDOWED + "model.transformer.rotary_base"
            ),
            "alibi": Part("transformer.positions:Alibi", _WINDOWED),
            "buckets": Part(
                "transformer.positions:Buckets",
                _WINDOWED + _within("model.transformer", "buckets max_distance"),
            ),
            "none": Part(reads=_WINDOWED),
        },
        PluginContract(
            "positions",
            "size heads causal rngs",
            "__call__|rotate_heads|attention_bias",
            reads=_WINDOWED,
        ),
    ),
    "model.transformer.norm": _plain_choices("layer", "rms"),
    "model.transformer.activation": _plain_choices("relu", "gelu", "exact_gelu", "swish", *GATED),
    "model.output": Slot(
        {
            "softmax": Part(reads="model.output_bias"),
            "hierarchical": Part(reads="model.tree.kind"),
            "class": Part(reads="model.hops"),
            "pointer": Part(),
        }
    ),
    "model.tree.kind": Slot(
        {
            "huffman": Part(),
            "random": Part(),
            "cluster": Part(reads="model.tree.vectors_from"),
            "ontology": Part(reads="model.tree.vectors_from model.tree.file"),
        }
    ),
    "model.speller": Slot(
        {"none": Part()}
        | dict.fromkeys(
            ("same_path", "separate_path"),
            Part(
                "outputs.speller:Speller",
                _LETTER_LSTM + "train.spelling_weight",
                _LOOKING_UP + "decode.replace_unk",
            ),
        )
    ),
    "model.smoothing": Slot(
        {"kneser_ney": Part(), "interpolation": Part()}
        | {"add_k": Part(reads="model.add_k"), "mle": Part()}
    ),
    "model.init": _plain_choices("glorot", "uniform", "orthogonal", reads="model.init_range"),
    "train.loss_term": _plain_choices(
        "none",
        contract=PluginContract(
            "loss_term", _IN_AN_UPDATE + "attention heads features encoded source_mask target_mask"
        ),
    ),
    "train.objective": _plain_choices(
        "likelihood",
        contract=PluginContract(
            "objective", _IN_AN_UPDATE + "forward teacher key keys", reads="train.teacher"
        ),
    ),
    "train.pair_weights": _plain_choices(
        "equal",
        contract=PluginContract(
            "pair_weights", "epoch seed index sources targets source_lengths target_lengths"
        ),
    ),
    "train.optimizer": Slot(
        {
            "adam": Part("optimizers:adam", _MOMENTS),
            "sgd": Part("optimizers:sgd"),
            "adadelta": Part("optimizers:adadelta"),
            "rmsprop": Part("optimizers:rmsprop", _MOMENTS),
            "adamw": Part("optimizers:adamw", _MOMENTS),
            "adafactor": Part("optimizers:adafactor"),
            "muon": Part("optimizers:muon", _MOMENTS),
        },
        PluginContract("optimizer", "learning_rate"),
    ),
    "train.schedule": Slot(
        {
            "constant": Part(),
            "linear": Part(reads="train.decay_share train.extra_epochs"),
            "halving": Part(
                reads=_within("train", "decay_after decay_every decay_factor extra_epochs")
            ),
            "inverse_sqrt": Part(),
            "plateau": Part(reads="train.decay_factor train.decay_patience"),
            "cosine": Part(reads="train.extra_epochs"),
        }
    ),
    "decode.mbr": Slot(
        {
            "none": Part(),
            "samples": Part(
                reads="decode.mbr_samples decode.mbr_epsilon",
                ignores="decode.beam_size decode.*_penalty",
            ),
            "beam": Part(),
        }
    ),
    "decode.metric": _plain_choices(
        *("bleu", "exact_match", "accuracy", "rouge", "brackets", "wer"),
        contract=PluginContract("metric", "sources", inputs=2),
    ),
}

# Where a user finds things that no slot offers under these names.
FOUND_ELSEWHERE = dict.fromkeys(
    ("log_probs", "logits"), "train.objective has forward(batch, key).log_probs"
) | dict.fromkeys(("loss", "losses"), "train.objective has forward(batch, key).loss")

# These schedules reach zero at the end of train.epochs.
ENDING = "linear", "cosine"
# These optimizers shrink the weights themselves, where the others get an L2 term in the gradient.
DECOUPLED = "adamw", "adafactor", "muon"
# A pretrained model decides these settings. The Transformer's others work with the same weights.
OF_PRETRAINED = _within("model", "hidden_size embed_size num_layers encoder_size encoder_layers")
OF_PRETRAINED += _within("model", "tie_embeddings output_bias transformer.*")
OF_PRETRAINED += _within(
    "-model.transformer", "score normalizer attention_dropout activation_dropout sliding_window"
)
OF_PRETRAINED += _within("-model.transformer", "feedforward self_attention source_attention")

# These settings act as a part does whenever they are not empty, zero or false.
SWITCHES = {
    "data.pairs": Part(reads="data.temperature data.only_pair", ignores="data.*_lang"),
    "data.source_codes": Part(ignores="data.merges data.joint"),
    "model.grid.read_rows": Part(reads="model.encoder_cell"),
    "model.pretrained": Part(
        reads="decode.stride",
        ignores="data.*vocab_size data.min_count model.init " + OF_PRETRAINED,
    ),
    "train.lora.rank": Part(reads="train.lora.alpha train.lora.targets"),
    "train.batch_tokens": Part(ignores="train.batch_size"),
    "decode.learn_dictionary": Part(reads="decode.dictionary_min_count"),
}

# These settings have no effect on a model that is only scored, with train.epochs=0.
ONLY_SCORED = Part(
    ignores="model.*dropout model.weight_noise model.variational "
    + _within("train", "optimizer loss_term learning_rate schedule warmup_steps weight_decay")
    + _within("train", "clip_norm label_smoothing batch_* freeze lora.* average_after")
    + _within("train", "objective pair_weights")
)
