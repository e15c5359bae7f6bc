"""The kind of training data that a config needs."""

from ml_collections import ConfigDict

from jaxmt.config import applications, language
from jaxmt.tasks.application_data import ApplicationData, ArrayData
from jaxmt.tasks.language_data import LanguageData
from jaxmt.tasks.translation_data import TranslationData


def data_kind(config: ConfigDict) -> type[TranslationData]:
    model = config.model
    if language.is_model(config):
        return LanguageData
    if applications.reads_files(config):
        return ArrayData
    is_special = model.output == "pointer" or model.encoder == "comparing"
    return (
        ApplicationData if is_special or not applications.links_words(config) else TranslationData
    )


def open_data(config: ConfigDict) -> TranslationData:
    return data_kind(config)(config)
