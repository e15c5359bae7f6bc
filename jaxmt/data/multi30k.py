"""Multi30k (Elliott et al. 2016): image captions, lower-cased and Moses-tokenised."""

from pathlib import Path

from jaxmt.data.downloads import locate

URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/"
)
STEMS = {"train": "train", "dev": "val", "test": "test_2016_flickr"}
SHA256 = {
    "test_2016_flickr.de": "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "test_2016_flickr.en": "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "train.de": "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "train.en": "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "val.de": "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "val.en": "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}


def path(split: str, language: str) -> Path:
    name = f"{STEMS[split]}.lc.norm.tok.{language}"
    return locate(f"multi30k/tok/{name}", URL + name, SHA256[f"{STEMS[split]}.{language}"])
