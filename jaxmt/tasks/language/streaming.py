from jaxmt.tasks.language.engine import StreamEngine  # moved  # noqa
