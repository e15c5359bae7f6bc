"""Finding a config's splits, and reading the dev and test sets."""

import dataclasses
import itertools
from collections.abc import Callable

from jaxmt.config.merging import Settings
from jaxmt.config.schema import Config, DataConfig
from jaxmt.config.settings import TEST_PREFIX, changed, listed, split_paths
from jaxmt.data import selection
from jaxmt.data.corpora import tfds
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.splits import Location, Split
from jaxmt.data.tokenized import tokenized
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.checks import SELECTING, resolve
from jaxmt.tasks.task import task_of
from jaxmt.text import links
from jaxmt.text.lines import MAX_WORDS, Text, check_lengths, pair_up, read_parallel
from jaxmt.text.tokenizers.pieces import check_pieces

LONGER = TEST_PREFIX + "longer"
NOTHING_SEEN = SentenceSet()


def given(config: Config, name: str, seen: SentenceSet = NOTHING_SEEN) -> Location | None:
    """Return the split before any tokenising. It may be held out, filtered or mixed from the
    corpora. `seen` is what train.init_from was trained on, which cannot be held out."""
    data, task = config.data, task_of(config)
    if name == LONGER and data.test_longer:
        return _too_long_to_train_on(config, seen)
    if not (name == "train" and changed(config, SELECTING) or is_held_out(config, name)):
        return task.find_split(name)

    first = task.find_split("train")
    assert first
    corpora = [first, *(task.find_files(path, is_scored=False) for path in listed(data.mix))]
    rules = selection.Rules(
        held_out=tuple(x for x in ("test", "dev") if is_held_out(config, x)),
        size=data.holdout,
        separate_targets=not data.keep_overlap and task.matches_targets(first),
        drop_repeats=data.drop_repeats,
        max_ratio=data.max_ratio,
        drop_copies=data.drop_copies,
        tags=tuple(listed(data.tags) or [""] * len(corpora)),
    )
    return selection.select(corpora, rules, NOTHING_SEEN if data.keep_overlap else seen)[name]


def is_held_out(config: Config, name: str) -> bool:
    """Return True if data.holdout takes this split from the training data."""
    may_be = name in ("dev", "test") and config.data.holdout and not config.data[name]
    return bool(may_be and not task_of(config).find_split(name))


def is_published(config: Config, name: str) -> bool:
    """Return True if this split is a named corpus's own."""
    is_users = config.data.train or split_paths(config.data).get(name)
    return not (is_users or is_held_out(config, name))


def needs_download(settings: Settings) -> bool:
    """Return True if the training data is a TFDS corpus that has not been fetched yet."""
    corpus = settings["data.corpus"]
    if settings["data.train"] or not corpus.startswith(tfds.PREFIX):
        return False
    languages = settings["data.source_lang"], settings["data.target_lang"]
    return not tfds.is_exported(corpus, languages)


def _too_long_to_train_on(config: Config, seen: SentenceSet) -> Location:
    """The first training pairs whose source is past data.max_length, which no model has seen."""
    place, data = given(config, "train", seen), config.data
    assert place
    each = zip(pair_up(place.texts[:2]), pair_up(as_read(config, place).texts[:2]), strict=False)
    longer = (
        pair
        for pair, read in each
        for source, target in [[len(line.split()) for line in read]]
        if data.max_length < source <= MAX_WORDS // 2 and 0 < target <= MAX_WORDS // 2
    )
    if not (pairs := list(itertools.islice(longer, data.test_longer))):
        raise InputError(
            f"data.test_longer finds no training source of more than data.max_length "
            f"({data.max_length}) words"
        )
    name = f"{place.name}, sources over {data.max_length} words"
    sides = zip(place.texts, zip(*pairs, strict=True), strict=False)
    texts = [Text(f"the longer lines of {text.origin}", list(lines)) for text, lines in sides]
    return Location(name, place.synthetic, texts)


def as_read(config: Config, place: Location) -> Location:
    """The split as the model is given it: tokenised, and with its targets in their normal form."""
    data, task = config.data, task_of(config)
    languages = [data[f"{task.sides[0]}_lang"], *[data.target_lang] * len(place.texts[1:])]
    texts = list(place.texts)
    if raw := [side for side in range(len(texts)) if task.needs_moses(side)]:
        own = slice(raw[0], raw[-1] + 1)
        texts[own] = tokenized(texts[own], languages[own], data.split_hyphens)
    if data.target != "text":
        texts[1:] = [Text(x.origin, list(task.normalized(x, x.origin))) for x in texts[1:]]
    return dataclasses.replace(place, texts=texts)


def locate(config: Config, name: str) -> Location | None:
    place = given(config, name)
    return place and as_read(config, place)


def load_held_out(
    config: Config, own_only: bool = False, seen: SentenceSet = NOTHING_SEEN
) -> dict[str, Split]:
    return _load(config, own_only, lambda name: (config, given(config, name, seen)))


def load_held_out_again(config: Config, run: RunFolder) -> dict[str, Split]:
    """For scoring a finished run. A split that `config` does not replace is read as in training,
    or from the run if that held it out. Given one new split, data.links_* describe that one."""
    trained = resolve(run.config(), {"plugin": config.plugin})
    kept = [name for name in ("dev", "test") if config.data[name] == trained.data[name]]
    record = run.members()[0].trained_on() if trained.train.init_from else None
    seen = record.ancestors if record else NOTHING_SEEN

    def find(name: str) -> tuple[Config, Location | None]:
        if name not in kept:
            return config, given(config, name, seen)
        place = run.held_out(name) or given(trained, name, seen)
        return trained if len(kept) == 1 else config, place

    splits = _load(config, False, find)
    recorded = run.manifest()["data"].get("dev", {})
    if left_out := recorded.get("left_out"):
        # The same files may have moved, so their content decides whether this is that dev set.
        trimmed = splits["dev"].without([line - 1 for line in left_out])
        if trimmed.identity().sha256 == recorded["sha256"]:
            splits["dev"] = trimmed
    return splits


def _load(
    config: Config, own_only: bool, find: Callable[[str], tuple[Config, Location | None]]
) -> dict[str, Split]:
    """The user's own files come first, so that a mistake in them does not wait for a download."""
    own = [name for name, path in split_paths(config.data).items() if path and name != "train"]
    others = "dev", "test", "longer", *([LONGER] if config.data.test_longer else [])
    splits = {}
    for name in dict.fromkeys(own if own_only else [*own, *others]):
        form, place = find(name)
        if not place:
            continue
        for text in place.texts:
            text.check_is_stored()
        read = as_read(config, place)
        split = read.read()
        for origin, lines in split.texts() if split.references else ():
            check_lengths(lines, origin)
        gold = _gold(form.data, name, place, len(split.sources)) if place.links else None
        untouched = None if read.texts == place.texts else place.read()
        splits[name] = dataclasses.replace(split, gold=gold, untouched=untouched)
    return dict(sorted(splits.items(), key=lambda x: (x[0] != "dev", x[0].startswith(TEST_PREFIX))))


def check_held_out(tokenizers: Tokenizers, splits: dict[str, Split]) -> None:
    """For lines that are too long once they are cut up. Plain text has no such limit."""
    for split in (split for split in splits.values() if split.references):
        for tokenizer, (origin, lines) in zip(tokenizers, split.texts(), strict=False):
            check_pieces(tokenizer, lines, origin)


def _gold(data: DataConfig, name: str, place: Location, pairs: int) -> links.Gold:
    """Links count the words of the files as given, before any tokenising."""
    assert place.links
    columns = read_parallel([*place.texts[:2], place.links])
    sources, targets, lines = ((column + [""] * pairs)[:pairs] for column in columns)
    form = (data.links_base, data.links_reversed) if split_paths(data).get(name) else (0, False)
    gold = links.Gold(links.parse_gold(lines, place.links.origin, *form), sources, targets)
    for number, (own, *pair) in enumerate(zip(*gold, strict=True), 1):
        links.check_range(own.possible, pair, f"{place.links.origin}, line {number}")
    return gold
