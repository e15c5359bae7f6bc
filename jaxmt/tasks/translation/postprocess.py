from jaxmt.tasks.translation.processing import Postprocessor  # moved  # noqa
