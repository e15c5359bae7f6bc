from jaxmt.tasks.traits import context_length as context  # moved  # noqa
