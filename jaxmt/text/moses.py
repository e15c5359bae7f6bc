from jaxmt.text.pretokenize import moses_tokenize as tokenize  # moved  # noqa  # fmt: skip
from jaxmt.text.pretokenize import moses_detokenize as detokenize  # moved  # noqa  # fmt: skip
