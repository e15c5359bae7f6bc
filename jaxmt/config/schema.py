"""Every setting, with its type, default, limits and help. The manual's reference is made from this.

A `Config` is complete and checked: no setting in it is still waiting for an automatic choice.
"""

import enum
import functools
from collections.abc import Mapping
from typing import Any, Final, Literal

from jaxmt.config.fields import Section, list_of, one_of, part, probability, section, setting
from jaxmt.config.parts import PLUGIN
from jaxmt.data.corpora.names import SOURCES

AUTO: Final = "auto"
MAX_BEAM_SIZE = 1000
BLEU_TOKENIZERS = (AUTO, "none", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab")
FURTHER_SCORES = ("chrf", "chrf++", "ter")


@section
class AudioConfig(Section):
    """How recordings become log-mel frames, with `data.source=audio`."""

    sample_rate: int = setting(
        16_000, "Every recording is resampled to this rate.", least=4000, most=96_000
    )
    bands: int = setting(40, "The number of mel bands.", least=1, most=128)


@section
class ImageConfig(Section):
    """How images are prepared, with `data.source=image`."""

    height: int = setting(
        64,
        "Every image is scaled to this height, which must be a multiple of `data.reduction`.",
        least=1,
        most=4096,
    )
    max_width: int = setting(
        512, "An image that would then be wider is scaled to this width.", least=1, most=8192
    )
    colour: bool = setting(True, "Whether to read colours. `False` reads grey levels.")
    crop: bool = setting(
        False,
        "Whether to crop each image to its ink and a margin of 8 pixels before scaling it. A pixel "
        "counts as blank paper if every channel is at least 224 of 255.",
    )


@section
class DataConfig(Section):
    """Where the text comes from, which pairs are used, and how they are split into tokens."""

    corpus: str = setting(
        "toy",
        "A named corpus, which is used unless `data.train` is set: `toy`, `multi30k`, "
        "`multi30k_raw`, `multi30k_joined`, `iwslt15_en_vi` or `tfds:NAME`; for a language model "
        "also `ptb` or `agreement`; or an application's corpus. With `none`, you must give files "
        "of your own.",
        pattern=r"toy|multi30k(_raw|_joined)?|iwslt15_en_vi|tfds:\S+|ptb|agreement|none|"
        + "|".join(SOURCES),
        pattern_in_words="toy, multi30k, multi30k_raw, multi30k_joined, iwslt15_en_vi, tfds:NAME, "
        "ptb, agreement or " + ", ".join(SOURCES),
    )
    train: str = setting(
        "",
        "Your training data: a table of pairs, the `PREFIX` of the files `PREFIX.<lang>`, or a "
        "path with `{lang}` in it. A language model takes one text file.",
    )
    dev: str = setting(
        "",
        "The dev set, which picks the best checkpoint. It is named in the same ways as "
        "`data.train`.",
    )
    test: str = setting(
        "", "The test set, for the final scores. It is named in the same ways as `data.train`."
    )
    tests: str = list_of(
        r"[A-Za-z0-9_-]+=[^:]+",
        "like news=data/news:medical=med.tsv",
        "Further test sets, each with a name, as `NAME=PATH:NAME=PATH`.",
    )
    test_longer: int = setting(
        0,
        "If not 0, also test on this many pairs that are too long to train on.",
        least=0,
        most=100_000,
    )
    source_lang: str = setting("en", "The source's language code, as in its file or column name.")
    target_lang: str = setting("de", "The target's language code, as in its file or column name.")
    pairs: str = list_of(
        r"[A-Za-z0-9_]+-[A-Za-z0-9_]+",
        "language pairs, like en-de:en-fr",
        "The language pairs of a multilingual model, as `en-de:en-fr`. They replace "
        "`data.source_lang` and `data.target_lang`, and `{pair}` in a path stands for each.",
    )
    only_pair: str = setting(
        "",
        "One of `data.pairs`, to train and score a bilingual baseline on. Its training and dev "
        "lines are those that a model of all the pairs would have.",
    )
    temperature: float = setting(
        1.0,
        "A language pair with n training pairs is sampled in proportion to n to the power of 1 / "
        "this. 1 keeps their sizes, and a large value makes them equal.",
        least=1,
    )
    limit: int = setting(
        0,
        "If not 0, train on only this many pairs, or this many of each language pair. A smaller "
        "subset is part of every larger one, and the vocabularies come from all the data.",
        least=0,
    )
    holdout: int = setting(
        0,
        "The number of pairs to take out of the training data for the dev set, and again for the "
        "test set, if that set is not given.",
        least=0,
        most=100_000,
    )
    keep_overlap: bool = setting(
        False,
        "Whether to keep training pairs that match a dev or test pair. Use it only for a benchmark "
        "that must be trained as published.",
    )
    check_alignment: bool = setting(
        True, "Whether to refuse files whose two sides are clearly shifted against each other."
    )
    max_length: int = setting(
        50,
        "Training pairs with more words than this on either side are dropped.",
        least=1,
        most=1000,
    )
    drop_repeats: bool = setting(False, "Whether to keep only the first of identical pairs.")
    drop_copies: bool = setting(False, "Whether to drop pairs whose target copies the source.")
    max_ratio: float = setting(
        0.0,
        "If not 0, drop pairs in which one side is more than this many times as long as the other.",
        least=0,
    )
    mix: str = list_of(
        "[^:]+", "paths with colons between them", "Further training corpora, as `PATH:PATH`."
    )
    weights: str = list_of(
        r"[0-9]*\.?[0-9]+",
        "a number for each corpus, like 2:1",
        "A weight for the first corpus and for each in `data.mix`, as in `2:1`. By default all "
        "weights are equal.",
    )
    tags: str = list_of(
        r"[^:\s]*",
        "a word or nothing for each corpus, like :<bt>",
        "For each corpus, a word to put before its sources or nothing, as in `:<bt>`.",
    )

    format: str = one_of(
        "parallel tsv csv jsonl parquet tmx trees babi inference im2latex",
        "The format of your own files. `parallel` reads one file for each language, or a table in "
        "the format that its extension names. The last four formats are for the applications.",
    )
    columns: str = setting(
        "",
        "A table's source and target columns: two names, or two numbers counted from 1.",
        pattern="([^,]+,[^,]+)?",
        pattern_in_words="two names or numbers, like 2,3",
    )
    delimiter: str = setting(
        "",
        "The character that separates the cells of a TSV or CSV file, if it is not the usual "
        "one. Write a tab as `tab`.",
        pattern='([^"\r\n]|tab)?',
        pattern_in_words="one character, or tab",
    )
    quoted: bool | Literal["auto"] = setting(
        AUTO,
        "Whether a TSV file quotes its cells as a CSV file does: `True`, `False`, or `auto` to "
        "decide from the file.",
    )
    skip_rows: int = setting(0, "The number of rows to skip at the top of a TSV or CSV.", least=0)
    skip_incomplete: bool = setting(
        False, "Whether to skip and count a table's rows that lack a side, rather than refuse them."
    )
    links_base: int = setting(
        0,
        "The number of the first word in the alignments of `PREFIX.links` and `data.links`.",
        least=0,
        most=1,
    )
    links_reversed: bool = setting(
        False,
        "Whether the alignments of `PREFIX.links` and `data.links` name the target word first.",
    )

    tokenize: str = part(
        "data.tokenize",
        "`moses` tokenises raw text into words, and `none` leaves the text as it is.",
    )
    split_hyphens: bool = setting(
        False,
        "Whether the Moses tokeniser makes a hyphen inside a word a token of its own, `@-@`. "
        "Tokenised BLEU then counts that token too.",
    )
    detokenize: str = one_of(
        "none treebank", "`treebank` joins `n't`, `'s` and `$ N` again before GPT-2 reads the text."
    )
    case: str = one_of("keep lower truecase", "How the letter case of the text is changed.")
    source_prefix: str = setting(
        "",
        "Text that goes before every source, such as T5's task prompt.",
        pattern=r"[^\r\n]{0,1000}",
        pattern_in_words="at most 1,000 characters, on one line",
    )
    units: str = part(
        "data.units", "What the text is split into for the model: words, subwords or characters."
    )
    vocab_size: int = setting(
        50_000,
        "The number of words or subwords kept on each side, besides the four reserved symbols. "
        "With 0, all are kept.",
        least=0,
    )
    target_vocab_size: int = setting(0, "If not 0, the target side's vocabulary size.", least=0)
    min_count: int = setting(1, "Words that occur less often than this become `<unk>`.", least=1)
    merges: int = setting(8000, "The number of BPE merges to learn.", least=1, most=1_000_000)
    joint: bool = setting(
        True, "Whether to learn one list of merges, or one unigram model, for both languages."
    )
    bpe_dropout: float = probability(0.0, "The probability of skipping a BPE merge in training.")
    sampling_alpha: float = setting(
        0.0,
        "If not 0, training samples a unigram model's segmentations, in proportion to their "
        "probabilities raised to this power.",
        least=0,
    )
    source_codes: str = setting(
        "", "Your subword-nmt codes or SentencePiece model, to use in place of learned subwords."
    )
    target_codes: str = setting("", "The target's codes or model, if it has its own.")
    annotation: str = part(
        "data.annotation",
        "How an unknown target word is marked with the source word that it copies.",
    )
    links: str = setting("", "The word alignments of the training pairs, as a Pharaoh file.")

    source: str = part(
        "data.source", "What a source line holds: text, or the path of a file of that kind."
    )
    target: str = one_of("text tree latex", "What a target line holds.")
    reduction: int = setting(
        8,
        "The audio frames, or the pixels along each side, that make one source position. It must "
        "be a power of two. `data.max_length` counts these positions.",
        least=1,
        most=64,
    )
    audio: AudioConfig
    image: ImageConfig


@section
class AttentionConfig(Section):
    """The decoder's attention to the source."""

    window: str = part("model.attention.window", "Which source positions the decoder attends to.")
    score: str = part(
        "model.attention.score",
        "How a decoder state and a source state give a logit. `mult` is another name for "
        "`general`. A Transformer decoder takes only `general`, which is its own, or a plugin.",
    )
    normalizer: str = part("model.attention.normalizer", "How the logits become weights.")
    order: str = part(
        "model.attention.order",
        "Whether to attend after the recurrent step (Luong et al.) or before it (Bahdanau et al.).",
    )
    radius: int = setting(10, "Luong et al.'s D: a local window covers 2D + 1 tokens.", least=1)
    gaussian: bool = setting(
        True,
        "Whether local-p multiplies its weights by a Gaussian. Without it, the window's centre "
        "cannot learn.",
    )
    scale_centre: bool = setting(
        True,
        "Whether local-p's v_p is divided by √size, and starts at zero with `model.init=glorot`. "
        "That keeps the window from sticking at one end of the source. The model can express the "
        "same functions either way.",
    )
    scale: bool = setting(
        False, "Whether to divide dot and general scores by √size, which Luong et al. do not."
    )
    learn_scale: bool = setting(
        False,
        "Whether the dot score learns its scale, as the general score can. It starts from the one "
        "that `model.attention.scale` gives.",
    )
    slots: int = setting(
        50, "The number of positions for which the location score has a separate logit.", least=1
    )
    share_last_slot: bool = setting(
        False,
        "Whether positions beyond `model.attention.slots` share the last one's logit. If not, they "
        "get no attention, as in Luong et al.",
    )


@section
class TransformerConfig(Section):
    """The Transformer's layers. A pretrained model sets most of these itself."""

    heads: int = setting(4, "The number of attention heads.", least=1)
    key_value_heads: int = setting(
        0, "If not 0, the heads share this many sets of keys and values.", least=0
    )
    head_size: int = setting(
        0, "The size of a head. With 0, it is the layer's size divided by the heads.", least=0
    )
    feedforward_size: int = setting(
        0,
        "The size of the feed-forward block. With 0, it is four times the layer's size, or 8/3 "
        "times with a gated activation.",
        least=0,
    )
    activation: str = part(
        "model.transformer.activation",
        "The feed-forward block's activation. `gelu` is the tanh approximation, and `swiglu` and "
        "`geglu` are gated.",
    )
    norm: str = part("model.transformer.norm", "Layer normalisation or RMS normalisation.")
    norm_epsilon: float = setting(1e-6, "The ε that a norm adds to the variance.", above=0)
    pre_norm: bool = setting(
        False,
        "Whether to normalise before each sublayer. Normalising after it, as the original "
        "Transformer does, needs a warm-up.",
    )
    query_key_norm: bool = setting(False, "Whether to normalise each head's queries and keys.")
    positions: str = part(
        "model.transformer.positions",
        "How positions are encoded. Only a language model can use `relative`.",
    )
    slots: int = setting(
        256,
        "The number of positions that have a `learned` vector. A language model has one for each "
        "position of its context.",
        least=1,
    )
    rotary_base: float = setting(10_000.0, "The base of the `rotary` wavelengths.", above=1)
    buckets: int = setting(32, "The number of distance buckets in `buckets`.", least=4, most=10_000)
    max_distance: int = setting(
        128, "All distances from this one on share a bucket.", least=3, most=100_000
    )
    sliding_window: int = setting(
        0, "If not 0, how many positions away self-attention reaches.", least=0, most=10**9
    )
    attention_dropout: float = probability(0.0, "The dropout rate on the attention weights.")
    activation_dropout: float = probability(0.0, "The dropout rate inside the feed-forward block.")
    bias: bool = setting(False, "Whether the attention's projections have biases.")
    feedforward_bias: bool = setting(True, "Whether the feed-forward block has biases.")
    scale: bool = setting(True, "Whether to divide attention scores by √head_size. T5 does not.")
    embedding_scale: str = one_of(
        "input output none",
        "`input` multiplies the embeddings by √size, and `output` divides the output layer's input "
        "by it, as T5 does. A language model with `learned` positions never multiplies them.",
    )
    score: str = part("model.transformer.score", "The score of self-attention.")
    normalizer: str = part(
        "model.transformer.normalizer", "How self-attention's logits become weights."
    )
    feedforward: str = part("model.transformer.feedforward", "Each layer's feed-forward block.")
    self_attention: str = part(
        "model.transformer.self_attention", "Each layer's whole self-attention block."
    )
    source_attention: str = part(
        "model.transformer.source_attention",
        "Each decoder layer's whole block of attention to the source.",
    )
    context: int = setting(
        0,
        "A language model's window in scoring, unless its positions are `relative`. With 0, it is "
        "`train.window`, beyond which no position is trained.",
        least=0,
    )
    memory: int = setting(64, "How far back each layer sees with `relative` positions.", least=1)


@section
class CharactersConfig(Section):
    """The parts that read or spell a word character by character."""

    vocab_size: int = setting(
        200, "The number of characters kept on each side. With 0, all are kept.", least=0
    )
    max_length: int = setting(
        30, "A longer word is read and spelled only up to this length.", least=1, most=100
    )
    embed_size: int = setting(32, "The size of a character's vector.", least=1)
    hidden_size: int = setting(
        0, "A character LSTM's units per direction. With 0, it is `model.hidden_size`.", least=0
    )
    num_layers: int = setting(1, "The number of layers in a character LSTM.", least=1)
    widths: int = setting(6, "The CNN has filters of every width up to this.", least=1, most=16)
    filters: int = setting(
        25,
        "The number of CNN filters of each width is that width times this value, up to 200.",
        least=1,
    )
    highways: int = setting(1, "The number of highway layers after the CNN.", least=0)


@section
class TreeConfig(Section):
    """The word tree of a hierarchical softmax."""

    kind: str = part("model.tree.kind", "How the tree is built.")
    file: str = setting("", "The ontology, as a file of parent-child lines.")
    vectors_from: str = setting(
        "", "A trained run with the same target vocabulary, whose states describe each word."
    )


@section
class MogrifierConfig(Section):
    """The Mogrifier LSTM."""

    rounds: int = setting(
        5, "The number of rounds in which input and state gate each other.", least=0, most=20
    )
    rank: int = setting(0, "The rank of the matrices Q and R. With 0, they are full.", least=0)


@section
class ConvolutionConfig(Section):
    """The convolutional encoder."""

    width: int = setting(3, "The number of words that a convolution spans, which is odd.", least=1)
    slots: int = setting(50, "The number of positions that have an embedding.", least=1)


@section
class GridConfig(Section):
    """The encoder of images and feature grids."""

    filters: int = setting(64, "The number of channels in the last convolution.", least=1)
    extra: int = setting(1, "The number of convolutions after those that pool.", least=0)
    slots: int = setting(64, "The number of columns that have an embedding.", least=1)
    read_rows: bool = setting(
        False, "Whether a bidirectional layer reads each row, in place of the column embeddings."
    )


@section
class MemoryConfig(Section):
    """The memory network's encoder of stories."""

    slots: int = setting(51, "The number of sentences whose age has an embedding.", least=1)
    words: int = setting(
        12, "A sentence with more words than this takes several positions.", least=1, most=1000
    )


@section
class FeedForwardConfig(Section):
    """The feed-forward language model."""

    activation: str = one_of("tanh sigmoid relu none", "The hidden layer's activation.")
    direct: bool = setting(False, "Whether the output layer also reads the embeddings directly.")


@section
class ModelConfig(Section):
    """The model's parts and sizes."""

    embedder: str = part(
        "model.embedder", "How a source word becomes a vector. `sentences` embeds a story's lines."
    )
    encoder: str = part(
        "model.encoder", "The encoder. With `none`, the task is language modelling."
    )
    decoder: str = part(
        "model.decoder", "The decoder. Only a language model can use `feed_forward` or `counts`."
    )
    output: str = part(
        "model.output", "The output layer. `class` and `pointer` are for the applications."
    )
    speller: str = part("model.speller", "A character decoder that spells unknown target words.")
    pretrained: str = setting(
        "",
        "A T5, Marian or GPT-2 model to start from: a name on the Hugging Face Hub, or a folder.",
    )
    hidden_size: int = setting(256, "The number of units in a layer.", least=1)
    embed_size: int = setting(256, "The size of a word vector.", least=1)
    num_layers: int = setting(2, "The number of layers in the encoder and in the decoder.", least=1)
    encoder_size: int = setting(0, "If not 0, the number of units in an encoder layer.", least=0)
    encoder_layers: int = setting(0, "If not 0, the number of layers in the encoder.", least=0)
    tie_embeddings: str = one_of(
        "none target all inputs",
        "`target` uses the target embeddings as the output layer. `inputs` shares one vocabulary "
        "and its embeddings between source and target. `all` does both.",
    )
    output_bias: bool = setting(True, "Whether the softmax has a bias.")
    init: str = part("model.init", "How the weights are initialised.")
    init_range: float = setting(
        0.1, "The limit for `uniform`, and the standard deviation for `orthogonal`.", above=0
    )

    dropout: float = probability(
        0.2, "The main dropout rate. Where it applies depends on the part."
    )
    output_dropout: float = probability(0.0, "The dropout rate on the output layer's input.")
    input_dropout: float = probability(
        0.0, "If not 0, a language model's rate on its embeddings, in place of `model.dropout`."
    )
    state_dropout: float = probability(0.0, "A language model's dropout rate on recurrent states.")
    embedding_dropout: float = probability(
        0.0, "The rate at which a language model drops whole words from its embedding table."
    )
    weight_dropout: float = probability(
        0.0, "A language model's dropout rate on its recurrent weights."
    )
    weight_noise: float = setting(
        0.0, "The standard deviation of noise on a language model's weights in training.", least=0
    )
    variational: bool = setting(
        False, "Whether a language model uses the same dropout mask at every step of a window."
    )

    cell: str = part("model.cell", "The recurrent cell.")
    encoder_cell: str = part("model.encoder_cell", "The encoder's cell, if it is not `model.cell`.")
    cap_input_gate: bool = setting(
        False, "Whether to keep the input gate of an LSTM or a Mogrifier at most 1 − f."
    )
    clip_state: float = setting(
        0.0,
        "If not 0, clip each number in the c and h of an LSTM or a Mogrifier to ± this value. The "
        "gradient passes as if nothing were clipped.",
        least=0,
    )
    clip_state_gradient: float = setting(
        0.0,
        "If not 0, clip the gradient that each step passes back to c and h to ± this value. It "
        "applies to the gradient of the summed loss, before `train.normalize`.",
        least=0,
    )
    residual: bool = setting(
        False, "Whether each recurrent layer after the first adds its input to its output."
    )
    layer_norm: bool = setting(False, "Whether to normalise every recurrent layer's output.")
    sum_layers: bool = setting(
        False, "Whether a language model's readout gets the sum of all recurrent layers' outputs."
    )
    bidirectional: bool = setting(
        False, "Whether a recurrent encoder reads both ways, with half of the units for each."
    )
    reverse_source: bool = setting(True, "Whether a recurrent encoder starts at the last word.")
    bridge: str = one_of(
        "auto copy tanh backward zeros", "How a recurrent decoder gets its first state."
    )
    summary: str = one_of(
        "first_state readout every_step", "Where a decoder without attention sees the source."
    )
    readout: str = part("model.readout", "The layer between a recurrent decoder and its output.")
    input_feeding: bool = setting(
        True,
        "Whether to feed the attentional state h̃ to the next step, if attention comes `after`.",
    )
    hops: int = setting(
        1, "The number of attention steps before a class is chosen.", least=1, most=100
    )

    order: int = setting(5, "The n of an n-gram or feed-forward language model.", least=1, most=20)
    smoothing: str = part("model.smoothing", "The smoothing of an n-gram model.")
    add_k: float = setting(1.0, "The count that `add_k` smoothing adds to every n-gram.", above=0)

    attention: AttentionConfig
    transformer: TransformerConfig
    characters: CharactersConfig
    tree: TreeConfig
    mogrifier: MogrifierConfig
    convolution: ConvolutionConfig
    grid: GridConfig
    memory: MemoryConfig
    feed_forward: FeedForwardConfig


@section
class LoraConfig(Section):
    """Low-rank adapters, for fine-tuning a trained model."""

    rank: int = setting(0, "If not 0, train only adapters of this rank.", least=0, most=4096)
    alpha: float = setting(16.0, "An adapter's output is multiplied by α / rank.", above=0)
    targets: str = setting(
        "*.query:*.value",
        "Patterns for the names of the layers that get adapters.",
        pattern="[^:]+(:[^:]+)*",
        is_list=True,
        pattern_in_words="patterns with colons between them",
    )


@section
class TrainConfig(Section):
    """The optimizer, the length of training, checkpoints and devices."""

    epochs: float = setting(
        10.0,
        "The number of passes over the data, which may be a fraction. With 0, `model.pretrained` "
        "is scored without training.",
        least=0,
    )
    steps: int = setting(0, "If not 0, the number of updates, whatever `train.epochs` is.", least=0)
    extra_epochs: str = list_of(
        r"(?=[0.]*[1-9])[0-9]*\.?[0-9]+",
        "epochs, like 5 or 5:10",
        "Repeat a finished `linear`, `cosine` or `halving` schedule over this many further epochs. "
        "`5:10` repeats it twice.",
    )
    patience: int = setting(
        0, "If not 0, stop after this many checkpoints without a better dev score.", least=0
    )
    batch_size: int = setting(64, "The number of sentences per update, over all devices.", least=1)
    batch_tokens: int = setting(
        0,
        "If not 0, it replaces `train.batch_size`: a batch has as many pairs as fit into this many "
        "tokens on its longer side, padding included.",
        least=0,
    )
    window: int = setting(
        35,
        "The number of tokens in each of a language model's `train.batch_size` rows per update.",
        least=1,
    )
    init_from: str = setting(
        "",
        "A run or export whose best weights and vocabularies to start from, with a new optimizer. "
        "Its model settings, casing, hyphens, units and annotation must match, and those that are "
        "`auto` are taken from it. Dropout, initialisation, the clipping of states, the attention "
        "radius and the sliding window may differ.",
    )
    freeze: str = list_of(
        "-?[^:-][^:]*",
        "patterns with colons between them, like encoder.*",
        "Patterns for the names of weights that do not train, as in `encoder.*:*_embedder.*`.",
    )

    optimizer: str = part(
        "train.optimizer",
        "The optimizer. `rmsprop` is Adam without momentum. `adadelta` has ρ = 0.95 and ε = 10⁻⁶, "
        "and needs a learning rate of 1.",
    )
    adam_beta2: float = probability(0.999, "Adam's β₂. Its β₁ is always 0.9.")
    adam_epsilon: float = setting(1e-8, "Adam's ε.", above=0)
    learning_rate: float = setting(0.001, "The peak learning rate.", above=0)
    schedule: str = part(
        "train.schedule",
        "How the learning rate changes. `linear` falls to zero over the last `train.decay_share` "
        "of `train.epochs`; a smaller `train.steps` stops early on the same curve, and a larger "
        "one stretches it. `cosine` falls along half a cosine, from the end of the warm-up to the "
        "same point. `halving` multiplies the rate by `train.decay_factor` at fixed epochs, and "
        "`plateau` does so when the dev score stalls. `inverse_sqrt` falls as 1/√step after the "
        "warm-up.",
    )
    warmup_steps: int = setting(
        0, "The learning rate first rises linearly over this many updates.", least=0
    )
    decay_share: float = setting(
        0.5, "The share of training over which a `linear` schedule falls.", above=0, most=1
    )
    decay_after: int = setting(5, "The number of epochs before `halving` begins.", least=0)
    decay_every: float = setting(1.0, "The number of epochs between two halvings.", above=0)
    decay_factor: float = setting(
        0.5, "What `halving` and `plateau` multiply the learning rate by.", above=0, most=1
    )
    decay_patience: int = setting(
        1, "The number of checkpoints without a better dev score that make a `plateau`.", least=1
    )
    clip_norm: float = setting(
        5.0, "If not 0, the limit on the gradient's global norm, after `train.normalize`.", least=0
    )
    skip_non_finite: int = setting(
        0, "How many updates a run may skip because their loss or gradient is not finite.", least=0
    )
    weight_decay: float = setting(
        0.0,
        "This multiple of the weights is added to the clipped gradient. AdamW, Adafactor and Muon "
        "decay the matrices directly instead.",
        least=0,
    )
    average_after: float = setting(
        0.0,
        "If not 0, checkpoints and scores after this many epochs use the mean of the weights since "
        "then.",
        least=0,
    )
    normalize: str = one_of(
        "tokens sentences",
        "What the summed loss is divided by. For a language model, `sentences` means its rows.",
    )
    label_smoothing: float = probability(
        0.0, "The label smoothing. Logged losses and perplexities never include it."
    )
    spelling_weight: float = setting(1.0, "The weight α of the speller's loss.", above=0)
    loss_term: str = part("train.loss_term", "A term of your own that is added to the loss.")
    objective: str = part(
        "train.objective",
        "The loss that training minimises. Logged losses and perplexities do not depend on it.",
    )
    teacher: str = setting(
        "",
        "A run or export with the same vocabularies, whose best weights your `train.objective` can "
        "run as its `teacher`. They do not train.",
    )
    pair_weights: str = part(
        "train.pair_weights", "How often each training pair is drawn in each epoch."
    )

    evaluate: bool = setting(True, "Whether to score the dev and test sets at all.")
    dev_beam_size: int = setting(
        1,
        "The beam size for the dev BLEU at each checkpoint, which follows `decode.replace_unk`. "
        "With 0, that BLEU is skipped unless `train.best_metric` needs it.",
        least=0,
        most=MAX_BEAM_SIZE,
    )
    best_metric: str = one_of(
        "perplexity bleu score " + " ".join(FURTHER_SCORES),
        "The dev score that picks the best checkpoint and decides patience and plateaus. `score` "
        "is the one that `decode.metric` names.",
    )
    checkpoint_every: int = setting(
        0, "The number of updates between scored checkpoints. With 0, it is one epoch.", least=0
    )
    checkpoint_minutes: float = setting(
        10.0,
        "Also save a checkpoint when this much time has passed since the last one. Such a "
        "checkpoint is not scored, and changes no result.",
        above=0,
    )
    keep_last: int = setting(
        2,
        "How many of the latest checkpoints are kept. The best is always kept, and so is the best "
        "one from before these.",
        least=2,
    )
    keep_every: int = setting(
        0, "If not 0, also keep the checkpoints whose step is a multiple of this.", least=0
    )
    snapshots: str = list_of(
        r"[1-9][0-9]*",
        "steps, like 50 or 50:100",
        "Further steps to save and keep for the slider on a run's page, as in `50:100`. They are "
        "not scored, so they change no result, and `average --last` skips them.",
    )
    log_every: int = setting(50, "The number of updates per line of `metrics.jsonl`.", least=1)
    profile: int = setting(0, "If not 0, profile this many updates into `profile/`.", least=0)

    devices: int = setting(
        0,
        "The number of devices for each run on each host. With 0, `train` uses all visible "
        "devices, and a sweep uses one GPU per trial.",
        least=0,
    )
    accumulate: int = setting(
        1,
        "Split each device's batch into this many parts, and add up their gradients. It saves "
        "memory, and changes results only by rounding.",
        least=1,
    )
    precision: str = one_of(
        "auto float32 tf32 bfloat16",
        "The precision of matrix multiplications on an accelerator. `auto` leaves it to the "
        "device, which means TF32 on a recent GPU and bfloat16 on a TPU.",
    )
    deterministic: bool = setting(
        False, "Whether a GPU may use only kernels that repeat their results bit for bit."
    )
    scan: str = one_of("fast plain", "How loops over time are run. `plain` is for debugging.")
    unroll: int = setting(
        7, "How many steps of a loop over time are unrolled on an accelerator.", least=1, most=64
    )
    cudnn_lstm: bool = setting(
        False, "Whether an NVIDIA GPU trains the encoder's LSTM layers with cuDNN."
    )
    shapes: int = setting(
        3,
        "The number of padded batch shapes, each of which is compiled once. Recurrent parts on a "
        "CPU skip most padding, so give more shapes to other parts and to an accelerator.",
        least=1,
        most=64,
    )
    check_memory: bool = setting(
        True, "Whether to refuse a model that is too large for the memory."
    )
    lora: LoraConfig


@section
class DecodeConfig(Section):
    """How outputs are searched for and scored. These settings may change after training."""

    beam_size: int = setting(5, "The beam size. 1 is greedy search.", least=1, most=MAX_BEAM_SIZE)
    length_penalty: float = setting(0.0, "The length penalty's α.", least=0, most=10)
    coverage_penalty: float = setting(
        0.0, "The coverage penalty's β. It has no effect without attention.", least=0
    )
    max_length_ratio: float = setting(
        2.0,
        "An output may be this many times as long as its source, plus `decode.max_length_extra`.",
        least=0,
        most=10,
    )
    max_length_extra: int = setting(
        10, "The number of tokens that an output may have beyond that ratio.", least=1, most=1000
    )
    min_length: int = setting(
        0, "An output has at least this many tokens, whatever the upper limit.", least=0, most=1000
    )
    no_repeat_ngram: int = setting(
        0, "If not 0, no sequence of this many tokens occurs twice in an output.", least=0, most=20
    )
    split_sentences: bool = setting(
        True, "Whether to translate the sentences of a line one by one, in scoring too."
    )
    mbr: str = part(
        "decode.mbr", "Choose the output by minimum Bayes risk, among samples or among the beam."
    )
    mbr_samples: int = setting(
        32, "The number of samples drawn for each line.", least=2, most=MAX_BEAM_SIZE
    )
    mbr_epsilon: float = probability(
        0.02, "The samples draw no token with a lower probability, unless it is the likeliest."
    )
    replace_unk: bool = setting(
        False,
        "Whether to replace unknown words by default, so that BLEU too is measured after "
        "replacement. It has no effect without attention.",
    )
    alignment: str = one_of(
        "auto emit read",
        "Which decoder step's attention aligns a target word: the step that emits it or the one "
        "that reads it.",
    )
    dictionary: str = setting(
        "", "A dictionary file, to translate the source word that replaces an unknown word."
    )
    learn_dictionary: bool = setting(
        False,
        "Whether to learn the dictionary for unknown words from the training pairs' alignments.",
    )
    dictionary_min_count: int = setting(
        2, "The number of links that a learned dictionary entry needs.", least=1
    )
    batch_size: int = setting(
        32,
        "The number of sentences decoded at once; each core of a CPU searches half as many. It "
        "changes results only by rounding.",
        least=1,
    )
    metric: str = part(
        "decode.metric", "The main score. A plugin's metric adds columns to a translation table."
    )
    bleu_tokenize: str = one_of(
        " ".join(BLEU_TOKENIZERS),
        "The tokenizer of sacreBLEU. `auto` follows the target language, and `none` splits "
        "tokenised text at spaces.",
    )
    scores: str = list_of(
        r"chrf|chrf\+\+|ter",
        "any of chrf:chrf++:ter",
        "Further scores for the table: any of `chrf`, `chrf++` and `ter`, with colons "
        "between them.",
    )
    stride: int = setting(
        0,
        "How many tokens a language model's scoring window moves at a time. With 0, it is half the "
        "window.",
        least=0,
    )
    probe: bool = setting(
        False, "Whether to test a finished language model on subject-verb agreement."
    )


@section
class SweepConfig(Section):
    """The seeds, the baseline and the tuning of a table."""

    seeds: tuple[int, ...] = setting((1, 2, 3), "The seeds of every row.", least=0, below=2**31)
    baseline: str = setting("", "The row that the others are tested against, if not the first.")
    tune: str = setting("", "The ranges to tune, as `KEY=LOW:HIGH,KEY=LOW:HIGH`.")
    budget: int = setting(0, "The number of search trials for each row.", least=0, most=1000)
    search_share: float = setting(
        1.0, "The share of the full training length that a search trial gets.", above=0, most=1
    )


@section
class SlurmConfig(Section):
    """What each job of `--executor=slurm` asks for. These settings are not part of a run, and may
    change between commands."""

    partition: str = setting(
        "",
        "The partition, if not the cluster's default.",
        pattern=r"\S*",
        pattern_in_words="one word",
    )
    account: str = setting(
        "", "The account, if not the user's default.", pattern=r"\S*", pattern_in_words="one word"
    )
    nodes: int = setting(1, "The number of nodes per trial, each with one process.", least=1)
    gpus: int = setting(0, "The number of GPUs per node.", least=0)
    cpus: int = setting(1, "The number of cores per node.", least=1)
    memory_gb: int = setting(
        0, "The memory per node. With 0, it is the cluster's default.", least=0
    )
    minutes: int = setting(240, "The time limit. A longer trial saves and is requeued.", least=1)
    warning_seconds: int = setting(
        120, "How long before the time limit a trial starts to save.", least=1, most=65_535
    )
    requeues: int = setting(100, "How often a job may be requeued at its time limit.", least=0)
    options: str = setting(
        "",
        "Further `sbatch` options, which override the other `slurm` settings.",
        pattern=r"( *--[\w-]+(=\S+)?( +|$))*",
        pattern_in_words="like --qos=long --exclusive",
    )


@section
class TrackerConfig(Section):
    """Where the metrics, settings and final scores are [also sent](trackers.md). These settings are
    not part of a run, and may change between commands."""

    service: str = one_of(
        "none wandb mlflow", "The tracker, which needs jaxmt's extra of the same name."
    )
    project: str = setting(
        "jaxmt",
        "The project in Weights & Biases, or the experiment in MLflow.",
        pattern=r".{1,128}",
        pattern_in_words="a name of 1 to 128 characters",
    )
    group: str = setting("", "The name that groups the entries, if not that of the sweep's folder.")
    timeout_seconds: int = setting(
        20,
        "How long sending may make no progress before the tracker counts as unreachable.",
        least=1,
        most=86_400,
    )


class TaskKind(enum.Enum):
    """The kind of problem that a config describes."""

    TRANSLATION = "translation"
    LANGUAGE_MODEL = "language_model"
    APPLICATION = "application"  # an encoder-decoder with other sources, targets or scores
    PLUGIN = "plugin"

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "TaskKind":
        """Return the task that the model, the data and the metric call for.

        `settings` is a config, or every setting by its dotted key. The format of the files plays
        no part, so the same pairs make the same task however they are stored.
        """
        if settings["task"].startswith(PLUGIN):
            return cls.PLUGIN
        if settings["model.encoder"] == "none":
            return cls.LANGUAGE_MODEL
        is_application = (
            settings["data.corpus"] in SOURCES
            or (settings["data.source"], settings["data.target"]) != ("text", "text")
            or settings["model.embedder"] == "sentences"
            or settings["model.encoder"] in ("pyramidal", "grid", "memory", "comparing")
            or settings["model.output"] in ("class", "pointer")
            or settings["model.hops"] > 1
            or not settings["decode.metric"].startswith(("bleu", PLUGIN))
        )
        return cls.APPLICATION if is_application else cls.TRANSLATION


@section
class Config(Section):
    """The complete settings of one run."""

    seed: int = setting(
        1, "The seed of the initial weights, the batch order and dropout.", least=0, below=2**31
    )
    plugin: str = setting(
        "",
        "The files that define your own parts, besides the config file, as `--plugin` gives them. "
        "No run stores these paths.",
    )
    task: str = part(
        "task",
        "With `auto`, the task is language modelling if `model.encoder=none`. It is an application "
        "if the source, target, encoder, output layer or metric is an application's, and otherwise "
        "translation.",
    )
    data: DataConfig
    model: ModelConfig
    train: TrainConfig
    decode: DecodeConfig
    sweep: SweepConfig
    slurm: SlurmConfig
    tracker: TrackerConfig
    options: Mapping[str, Any]  # the settings that the user's config file declares itself

    @functools.cached_property
    def task_kind(self) -> TaskKind:
        """The task that this config describes."""
        return TaskKind.of(self)
