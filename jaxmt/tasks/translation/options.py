from jaxmt.inference.decoding import SearchOptions  # moved  # noqa
