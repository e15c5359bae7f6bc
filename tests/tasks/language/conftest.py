import pytest

import jaxmt

SMALL = {
    "model": {"decoder": "recurrent", "hidden_size": 16, "embed_size": 8, "num_layers": 1},
    "model.dropout": 0.1,
    "train": {"batch_size": 6, "window": 10, "learning_rate": 0.03, "devices": 1, "log_every": 4},
    "decode.probe": False,
}


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """Synthetic. A line counts up to four and names its first word. The next begins one later, so
    only a model that carries its state across lines can be sure of every word."""
    folder, words = tmp_path_factory.mktemp("text"), ["one", "two", "three", "four"]
    for split, count in ("train", 400), ("dev", 12), ("test", 16):
        lines = [" ".join([*words[n % 4 :], f"after-{words[n % 4]}"]) for n in range(count)]
        (folder / f"{split}.txt").write_text("".join(f"{line}\n" for line in lines))
    return {f"data.{split}": str(folder / f"{split}.txt") for split in ("train", "dev", "test")}


@pytest.fixture(scope="session")
def small(text):
    return SMALL | text


@pytest.fixture(scope="session")
def recurrent(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent")
    jaxmt.train("lm", folder, small | {"train.epochs": 5})
    return folder


@pytest.fixture(scope="session")
def counted(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    jaxmt.train("lm", folder, text | {"model.order": 3})
    return folder
