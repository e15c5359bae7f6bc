from jaxmt.store.checkpoints import write_export as write  # moved  # noqa
