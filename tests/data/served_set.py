"""The TFDS set `served`: one pair, whose English is the text at `$SERVED_URL`. Run as a program,
this is jaxmt's export with that set known."""

import os
import sys

import tensorflow_datasets as tfds

from jaxmt.data.corpora.tfds import main
from tests.data.serving import CONTENT, SHA256


class Served(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    @property
    def url_infos(self):
        url = os.environ["SERVED_URL"]
        return {url: tfds.download.checksums.UrlInfo(len(CONTENT), SHA256, url.rpartition("/")[2])}

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.Translation(["en", "de"]))

    def _split_generators(self, manager):
        path = manager.download_and_extract(os.environ["SERVED_URL"])
        return {"train": self._generate_examples(path)}

    def _generate_examples(self, path):
        yield 0, {"en": path.read_text(), "de": "richtig"}


if __name__ == "__main__":
    sys.exit(main("served", sys.argv[1], "en", "de"))
