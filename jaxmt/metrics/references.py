from jaxmt.metrics.preparation import read_with_references as read_with_references  # moved
from jaxmt.metrics.preparation import refuse_tabs as refuse_tabs  # moved
