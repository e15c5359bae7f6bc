from jaxmt.text.pretokenize import SENTENCE_ENDS as ENDS  # moved  # noqa  # fmt: skip
from jaxmt.text.pretokenize import with_stops_apart  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.applications import SentenceTokenizer  # moved  # noqa  # fmt: skip
