from jaxmt.sweeps.edit import remove as remove  # moved  # noqa
from jaxmt.sweeps.edit import rename as rename  # moved  # noqa
