from jaxmt.inspection.summary import summarize as summary  # moved  # noqa
