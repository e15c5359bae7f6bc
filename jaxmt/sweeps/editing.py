from jaxmt.sweeps.edit import remove as remove  # moved
from jaxmt.sweeps.edit import rename as rename  # moved
