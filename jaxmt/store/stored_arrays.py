from jaxmt.store.checkpoints import StoredArray  # moved  # noqa
