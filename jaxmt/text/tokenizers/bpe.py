from jaxmt.text.tokenizers.subwords import END  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import Codes  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import learn_codes  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import read_codes  # moved  # noqa  # fmt: skip
from jaxmt.text.tokenizers.subwords import BPETokenizer  # moved  # noqa  # fmt: skip
