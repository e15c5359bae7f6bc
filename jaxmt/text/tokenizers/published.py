from jaxmt.text.tokenizers.pretrained import TAG  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer  # moved  # noqa  # fmt: skip
