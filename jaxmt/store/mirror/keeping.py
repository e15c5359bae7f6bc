from jaxmt.store.mirror.sync import mirrored as mirrored  # moved  # noqa
from jaxmt.store.mirror.sync import preview as preview  # moved  # noqa
