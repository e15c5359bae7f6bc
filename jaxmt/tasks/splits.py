"""Finding a config's training, dev and test splits, and reading the dev and test sets.

A split is prepared in three steps. `find_split` locates the files or the named corpus.
`select_split` then holds out, filters and mixes pairs. `as_model_reads` tokenises the text.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from jaxmt.config.merging import Settings, merge
from jaxmt.config.schema import AUTO, Config, DataConfig
from jaxmt.config.settings import TEST_PREFIX, changed, listed, split_paths
from jaxmt.data import formats, selection, user_files
from jaxmt.data.corpora import applications, catalog, tfds
from jaxmt.data.language_pairs import joined_corpus, joined_split
from jaxmt.data.overlap import LineHashes, SentenceSet
from jaxmt.data.prepared import moses_tokenized
from jaxmt.data.splits import Location, Split
from jaxmt.data.tables import locate, readers
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import plugin_base, traits
from jaxmt.tasks.multilingual import PAIR, pair_configs
from jaxmt.tasks.task_checks import SELECTION_SETTINGS
from jaxmt.text import brackets, compression, file_formats, links, pretokenize
from jaxmt.text.lines import MAX_WORDS, Text, check_lengths, pair_up, read_parallel
from jaxmt.text.tokenizers.subwords import check_pieces

LONGER_TEST = TEST_PREFIX + "longer"  # the split that data.test_longer makes
NOTHING_SEEN = SentenceSet()


# Finding the text


def find_split(config: Config, name: str) -> Location | None:
    """Return a split exactly as the user's files or the named corpus have it, or None if there is
    no such split. If data.train is set, the named corpus supplies no split at all."""
    data = config.data
    if data.pairs:
        return _for_each_pair(config, lambda bilingual: find_split(bilingual, name))
    if path := split_paths(data).get(name):
        return _find_files(config, path, is_scored=name != "train")
    if traits.lacks_training_data(config):
        return _find_files(config, data.test, is_scored=False) if name == "train" else None
    if data.train:
        return None
    if name == "longer":
        return _find_longer_examples(config)
    from_name = catalog.from_name if traits.has_source(config) else catalog.monolingual_from_name
    return from_name(data.corpus, name, (data.source_lang, data.target_lang))


def _for_each_pair(config: Config, find: Callable[[Config], Location | None]) -> Location | None:
    """Return what `find` gives for each language pair's own config, joined into one corpus, or None
    if a pair has no such split."""
    found = {name: find(bilingual) for name, bilingual in pair_configs(config).items()}
    corpora = {name: corpus for name, corpus in found.items() if corpus}
    if len(corpora) < len(found):
        return None
    # A table without named columns, for one, would be read alike whatever the languages are.
    by_content: dict[tuple[str, ...], str] = {}
    for name, corpus in corpora.items():
        other = by_content.setdefault(tuple(text.digest() for text in corpus.texts[:2]), name)
        if other != name:
            raise InputError(
                f"{other} and {name} would both read the same text from {corpus.name}. Put "
                f"{PAIR} in the path, or name a table's columns after their languages"
            )
    return joined_corpus(corpora)


def _find_longer_examples(config: Config) -> Location | None:
    """Return the test set of longer examples that some of the applications' corpora have."""
    corpus = applications.CORPORA.get(config.data.corpus)
    if corpus and corpus.has_longer and traits.is_encoder_decoder(config) and not config.data.test:
        return corpus.locate(config.data.corpus, "longer")
    return None


def _find_files(config: Config, path: str, is_scored: bool) -> Location:
    """Return the split at the user's `path`, in the format that the config names. `is_scored` is
    True for a dev or test set."""
    data = config.data
    if not traits.has_source(config):
        return user_files.monolingual_from_file(path, data.target_lang)
    if traits.is_plugin_task(config) and plugin_base.has_custom_reader(config):
        return plugin_base.read_with_plugin(config, path)

    languages = data.source_lang, data.target_lang
    if data.format == "parallel" and not user_files.is_table(path, languages):
        return user_files.from_files(path, languages)
    quoted = None if data.quoted == AUTO else data.quoted
    sources_are_files = traits.sources_are_files(config)
    if sources_are_files or data.format not in ("parallel", *file_formats.TABLE_FORMATS):
        return formats.from_file(path, data.format, sources_are_files, quoted)
    form = readers.Form(
        format=data.format,
        columns=data.columns,
        delimiter=data.delimiter,
        skip_rows=data.skip_rows,
        skip_incomplete=data.skip_incomplete,
        quoted=quoted,
        languages=languages,
        is_scored=is_scored,
    )
    return locate.from_table(compression.find(path) or Path(path), form)


def needs_download(settings: Settings) -> bool:
    """Return True if the training data is a TFDS corpus that has not been fetched yet."""
    corpus = settings["data.corpus"]
    if settings["data.train"] or not corpus.startswith(tfds.PREFIX):
        return False
    pairs = [pair.partition("-")[::2] for pair in listed(settings["data.pairs"])]
    pairs = pairs or [(settings["data.source_lang"], settings["data.target_lang"])]
    return not all(tfds.is_exported(corpus, languages) for languages in pairs)


# Holding out, filtering and mixing


def select_split(config: Config, name: str, seen: SentenceSet = NOTHING_SEEN) -> Location | None:
    """Return a split after holding out, filtering and mixing, but before any tokenising.

    `seen` holds the sentences that train.init_from was trained on, which are never held out.
    """
    data = config.data
    if data.pairs:
        return _for_each_pair(config, lambda bilingual: select_split(bilingual, name, seen))
    if name == LONGER_TEST and data.test_longer:
        return _pairs_too_long_to_train_on(config, seen)
    is_selected = name == "train" and changed(config, SELECTION_SETTINGS)
    if not (is_selected or is_held_out(config, name)):
        return find_split(config, name)

    main_corpus = find_split(config, "train")
    assert main_corpus
    mixed_in = [_find_files(config, path, is_scored=False) for path in listed(data.mix)]
    corpora = [main_corpus, *mixed_in]
    rules = selection.Rules(
        held_out=tuple(split for split in ("test", "dev") if is_held_out(config, split)),
        size=data.holdout,
        separate_targets=not data.keep_overlap and leaks_by_target(config, main_corpus),
        drop_repeats=data.drop_repeats,
        max_ratio=data.max_ratio,
        drop_copies=data.drop_copies,
        tags=tuple(listed(data.tags) or [""] * len(corpora)),
    )
    return selection.select(corpora, rules, NOTHING_SEEN if data.keep_overlap else seen)[name]


def leaks_by_target(config: Config, corpus: Location) -> bool:
    """Return True if a training pair that shares only its target with a test pair gives that test
    pair away.

    That holds for translations. It does not for labels or other tasks, where many sources share a
    target.
    """
    return traits.translates(config) and not LineHashes.of_corpus(corpus).targets_are_labels()


def is_held_out(config: Config, name: str) -> bool:
    """Return True if data.holdout takes this split from the training data."""
    if name not in ("dev", "test") or not config.data.holdout or config.data[name]:
        return False
    return not find_split(config, name)


def is_published(config: Config, name: str) -> bool:
    """Return True if the split comes as it is from the corpus that data.corpus names, and False if
    it is the user's file or is held out from the training data."""
    is_from_user = config.data.train or split_paths(config.data).get(name)
    return not (is_from_user or is_held_out(config, name))


def _pairs_too_long_to_train_on(config: Config, seen: SentenceSet) -> Location:
    """Return the first data.test_longer pairs of the training corpus whose source is longer than
    data.max_length. Training drops those pairs, so they can serve as a test set."""
    data, corpus = config.data, select_split(config, "train", seen)
    assert corpus

    def longer_pairs(corpus: Location) -> Iterator[Iterable[str]]:
        tokenized_pairs = pair_up(as_model_reads(config, corpus).texts[:2])
        for pair, tokenized_pair in zip(pair_up(corpus.texts[:2]), tokenized_pairs, strict=False):
            source_words, target_words = (len(line.split()) for line in tokenized_pair)
            can_be_scored = target_words > 0 and max(source_words, target_words) <= MAX_WORDS // 2
            if source_words > data.max_length and can_be_scored:
                yield pair

    pairs = list(itertools.islice(longer_pairs(corpus), data.test_longer))
    if not pairs:
        raise InputError(
            f"data.test_longer finds no training source of more than data.max_length "
            f"({data.max_length}) words; lower data.max_length, or set data.test_longer=0"
        )
    name = f"{corpus.name}, sources over {data.max_length} words"
    sides = zip(corpus.texts, zip(*pairs, strict=True), strict=False)
    texts = [Text(f"the longer lines of {text.origin}", list(lines)) for text, lines in sides]
    return Location(name, corpus.synthetic, texts)


# Tokenising


def as_model_reads(config: Config, location: Location) -> Location:
    """Return a split's texts after any Moses tokenisation, with tree and formula targets rewritten
    in the form that the model outputs. The result is still text, not ids."""
    if location.by_pair:
        configs, parts = pair_configs(config), location.by_pair.items()
        tokenized = joined_corpus({name: as_model_reads(configs[name], x) for name, x in parts})
        return dataclasses.replace(location, texts=tokenized.texts)
    data, texts = config.data, list(location.texts)
    first_language = data.source_lang if traits.has_source(config) else data.target_lang
    languages = [first_language, *[data.target_lang] * (len(texts) - 1)]
    if moses_sides := [side for side in range(len(texts)) if traits.uses_moses(config, side)]:
        span = slice(moses_sides[0], moses_sides[-1] + 1)
        texts[span] = moses_tokenized(texts[span], languages[span], data.split_hyphens)
    if data.target != "text":
        texts[1:] = [
            Text(text.origin, normalized_targets(config, text, text.origin)) for text in texts[1:]
        ]
    return dataclasses.replace(location, texts=texts)


def normalized_targets(config: Config, targets: Iterable[str], origin: str) -> list[str]:
    """Return trees and formulas in the form that the model writes, and other targets unchanged.
    `origin` says where they came from, for error messages."""
    if config.data.target == "tree":
        return [tree.line() for tree in brackets.read_each(targets, origin)]
    if config.data.target == "latex":
        return list(map(pretokenize.tokenize_latex, targets))
    return list(targets)


def check_sources(config: Config, lines: Iterable[str], origin: str) -> None:
    """Refuse a source that is not two sentences, if the encoder is one that compares two.
    `origin` says where the lines came from, for the error message."""
    if config.model.encoder != "comparing":
        return
    for number, line in enumerate(lines, 1):
        if line.strip() and line.split().count(formats.SEPARATOR) != 1:
            raise InputError(
                f"{origin}, line {number}: expected two sentences with ' {formats.SEPARATOR} ' "
                "between them"
            )


def tokenized_split(config: Config, name: str) -> Location | None:
    """Return the named split after holding out, filtering, mixing and any Moses tokenisation, or
    None if the config has no such split."""
    location = select_split(config, name)
    return location and as_model_reads(config, location)


# Reading the dev and test sets


def load_held_out(
    config: Config,
    user_files_only: bool = False,
    seen: SentenceSet = NOTHING_SEEN,
) -> dict[str, Split]:
    """Read the dev and test sets, and return them by name with the dev set first.

    With `user_files_only`, only the sets that the user gave as files are read, so that nothing is
    downloaded. `seen` holds the sentences that the parent run (train.init_from) was trained on,
    which are never held out.
    """
    if configs := pair_configs(config):
        return _joined(
            {name: load_held_out(x, user_files_only, seen) for name, x in configs.items()}
        )
    return _read_splits(
        config, user_files_only, lambda name: (config, select_split(config, name, seen))
    )


def load_held_out_again(config: Config, run: RunFolder) -> dict[str, Split]:
    """Read the dev and test sets on which `config` asks to score a finished run.

    A split that `config` does not replace is read as it was in training, or from the run's folder
    if the run held it out. Dev lines that training left out, because they are test lines too, are
    left out again. If only one of data.dev and data.test is new, the data.links_* settings of
    `config` apply to that one alone.
    """
    trained = merge(run.config(), {"plugin": config.plugin})
    unchanged = [name for name in ("dev", "test") if config.data[name] == trained.data[name]]
    trained_on = run.members()[0].trained_on() if trained.train.init_from else None
    seen = trained_on.ancestors if trained_on else NOTHING_SEEN

    def read(config: Config, trained: Config, pair: str = "") -> dict[str, Split]:
        def find(name: str) -> tuple[Config, Location | None]:
            if name not in unchanged:
                return config, select_split(config, name, seen)
            location = run.held_out(name, pair) or select_split(trained, name, seen)
            return trained if len(unchanged) == 1 else config, location

        return _read_splits(config, False, find)

    if configs := pair_configs(config):
        as_trained = pair_configs(trained)
        splits = _joined({pair: read(configs[pair], as_trained[pair], pair) for pair in configs})
    else:
        splits = read(config, trained)
    recorded = run.read_manifest().data.get("dev")
    if recorded and recorded.left_out:
        # The same files may have moved, so their content decides whether this is that dev set.
        trimmed = splits["dev"].without([line - 1 for line in recorded.left_out])
        if trimmed.identity().sha256 == recorded.sha256:
            splits["dev"] = trimmed
    return splits


def _joined(by_pair: Mapping[str, Mapping[str, Split]]) -> dict[str, Split]:
    """Return the dev and test sets of a multilingual run, given each language pair's own."""
    names = dict.fromkeys(name for splits in by_pair.values() for name in splits)
    for name, (pair, splits) in itertools.product(names, by_pair.items()):
        if name not in splits:
            raise InputError(f"only some language pairs have a {name} set, and {pair} has none")
    return {name: joined_split({pair: x[name] for pair, x in by_pair.items()}) for name in names}


def _read_splits(
    config: Config, user_files_only: bool, find: Callable[[str], tuple[Config, Location | None]]
) -> dict[str, Split]:
    """Read and check the dev and test sets, and return them by name: dev first, and those of
    data.tests last.

    `find(name)` returns the config whose data.links_* describe a split, and the split's location or
    None. The user's files are read first, so that a mistake in them does not wait for a download.
    With `user_files_only`, no others are read.
    """
    names = [name for name, path in split_paths(config.data).items() if path and name != "train"]
    if not user_files_only:
        names += ["dev", "test", "longer", *([LONGER_TEST] if config.data.test_longer else [])]
    splits = {}
    for name in dict.fromkeys(names):
        links_config, location = find(name)
        if not location:
            continue
        for text in location.texts:
            text.check_is_stored()
        split = read_tokenized(config, location)
        gold = _read_gold_links(links_config.data, name, location, len(split.sources))
        splits[name] = dataclasses.replace(split, gold=gold)
    order = sorted(splits, key=lambda name: (name != "dev", name.startswith(TEST_PREFIX)))
    return {name: splits[name] for name in order}


def read_tokenized(config: Config, location: Location) -> Split:
    """Read a split as the model reads it, keeping the text as it was if tokenising changes it."""
    prepared = as_model_reads(config, location)
    split = prepared.read()
    if split.references:
        for origin, lines in split.texts():
            check_lengths(lines, origin)
    untouched = None if prepared.texts == location.texts else location.read()
    return dataclasses.replace(split, untouched=untouched)


def _read_gold_links(
    data: DataConfig, name: str, location: Location, pairs: int
) -> links.Gold | None:
    """Return the true word alignments of the named split, or None if it has none.

    `pairs` is the split's number of pairs. The links number the words of the files as given, before
    any tokenising.
    """
    if not location.links:
        return None
    origin = location.links.origin
    columns = read_parallel([*location.texts[:2], location.links])
    sources, targets, lines = ((column + [""] * pairs)[:pairs] for column in columns)
    is_from_user = split_paths(data).get(name)
    base, is_reversed = (data.links_base, data.links_reversed) if is_from_user else (0, False)
    gold = links.Gold(links.parse_gold(lines, origin, base, is_reversed), sources, targets)
    for number, (alignment, *pair) in enumerate(zip(*gold, strict=True), 1):
        links.check_range(alignment.possible, pair, f"{origin}, line {number}")
    return gold


def check_subword_lengths(tokenizers: Tokenizers, splits: Mapping[str, Split]) -> None:
    """Refuse a dev or test pair that is too long once it is split into subwords. A language
    model's text has no such limit."""
    for split in splits.values():
        if split.references:
            for tokenizer, (origin, lines) in zip(tokenizers, split.texts(), strict=False):
                check_pieces(tokenizer, lines, origin)
