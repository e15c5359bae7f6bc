from jaxmt.metrics.preparation import read_with_references as read_with_references  # moved  # noqa
from jaxmt.metrics.preparation import refuse_tabs as refuse_tabs  # moved  # noqa
