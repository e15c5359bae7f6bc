from jaxmt.store.mirror.sync import mirrored as mirrored  # moved
from jaxmt.store.mirror.sync import preview as preview  # moved
