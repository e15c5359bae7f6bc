from jaxmt.store.results import REPLACEMENT_FILE as RECORD  # moved  # noqa
