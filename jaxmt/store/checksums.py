from jaxmt.store.checkpoints import write_checksums as seal  # moved  # noqa
