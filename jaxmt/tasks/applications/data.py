from jaxmt.tasks.application_data import ApplicationData  # moved  # noqa
