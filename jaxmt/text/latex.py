from jaxmt.text.pretokenize import tokenize_latex as tokenize  # moved  # noqa  # fmt: skip
