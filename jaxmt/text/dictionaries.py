from jaxmt.text.links import Dictionary  # moved  # noqa  # fmt: skip
from jaxmt.text.links import read_dictionary  # moved  # noqa  # fmt: skip
