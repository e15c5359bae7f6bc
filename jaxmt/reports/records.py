from jaxmt.reports.flat_records import as_csv  # moved  # noqa
