from jaxmt.text.tokenizers.words import letter_counts  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.words import SpellingTokenizer  # moved  # noqa  # fmt: skip
