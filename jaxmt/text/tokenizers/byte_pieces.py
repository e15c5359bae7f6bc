from jaxmt.text.tokenizers.pretrained import LINE_BREAK  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.pretrained import END_OF_TEXT  # moved  # noqa  # fmt: skip
from jaxmt.text.pretokenize import undo_treebank_splits as from_treebank  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.pretrained import BytePieceTokenizer  # moved  # noqa  # fmt: skip
