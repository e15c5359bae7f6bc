from jaxmt.store.checkpoints import write_checksums as seal  # moved  # noqa
from jaxmt.store.checkpoints import CHECKSUMS as NAME  # moved  # noqa
