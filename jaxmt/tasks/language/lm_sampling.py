from jaxmt.tasks.language.engine import SamplingOptions  # moved  # noqa
