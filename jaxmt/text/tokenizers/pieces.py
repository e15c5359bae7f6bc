from jaxmt.text.tokenizers.words import CACHED_WORDS as REMEMBERED  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import PieceTokenizer  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import check_pieces  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import CharacterTokenizer  # moved  # noqa  # fmt: skip
