from jaxmt.data.prepared import moses_tokenized as tokenized  # moved  # noqa  # fmt: skip
