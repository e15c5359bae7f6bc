from jaxmt.tasks.task import TranslationTask  # to delete  # noqa
