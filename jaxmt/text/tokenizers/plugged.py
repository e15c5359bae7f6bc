from jaxmt.text.tokenizers.subwords import Segmenter as Cutter  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import PluggedTokenizer  # moved  # noqa  # fmt: skip
