from jaxmt.text.tokenizers.applications import HOP  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.applications import LabelTokenizer  # moved  # noqa  # fmt: skip
