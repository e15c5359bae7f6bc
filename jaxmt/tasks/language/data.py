from jaxmt.tasks.training_data import LanguageData  # moved  # noqa
