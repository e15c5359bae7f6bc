"""Multi30k (Elliott et al. 2016): image captions, as written or lower-cased and tokenised."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxmt.data.corpora.downloads import locate

URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/"
)
STEMS = {"train": "train", "dev": "val", "test": "test_2016_flickr"}
MOST_JOINED = 5
SHA256 = {
    "test_2016_flickr.de": "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "test_2016_flickr.en": "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "train.de": "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "train.en": "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "val.de": "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "val.en": "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}
RAW_SHA256 = {
    "test_2016_flickr.cs": "200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1",
    "test_2016_flickr.de": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.cs": "a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077",
    "train.de": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.cs": "b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc",
    "val.de": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}


def path(split: str, language: str, raw: bool = False) -> Path:
    key = f"{STEMS[split]}.{language}"
    name = f"raw/{key}.gz" if raw else f"tok/{STEMS[split]}.lc.norm.tok.{language}"
    return locate(f"multi30k/{name}", URL + name, (RAW_SHA256 if raw else SHA256)[key])


def joined(captions: Iterable[str]) -> Iterator[str]:
    """Long lines made of short ones: the next caption, then the next two, and so on up to
    `MOST_JOINED`, and again from one. Each caption is used once."""
    left = iter(captions)
    for count in itertools.cycle(range(1, MOST_JOINED + 1)):
        if not (group := list(itertools.islice(left, count))):
            return
        yield " ".join(group)
