from jaxmt.metrics.factorial import Block as Block  # moved
from jaxmt.metrics.factorial import largest_blocks as largest_blocks  # moved
