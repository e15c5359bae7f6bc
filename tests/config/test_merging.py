"""The short cuts in `merge`, against checking every value and `ConfigDict`'s own constructor."""

import dataclasses
import typing

import pytest

from jaxmt.config.merging import convert, flatten, merge
from jaxmt.config.schema import Config, TaskKind
from jaxmt.config.settings import SETTINGS
from jaxmt.runtime.errors import InputError


def test_every_default_would_pass_its_check_unchanged():
    for key, setting in SETTINGS.items():
        assert repr(convert(key, setting.default)) == repr(setting.default), key


def test_a_value_that_only_equals_the_default_is_still_converted():
    config = merge({"train.epochs": 10, "model.num_layers": 2.0, "data.joint": 1})
    assert (
        repr([config.train.epochs, config.model.num_layers, config.data.joint]) == "[10.0, 2, True]"
    )
    for key, value in ("seed", True), ("sweep.seeds", (True,)), ("nothing", None):
        with pytest.raises(InputError, match=key):
            merge({key: value})


def test_a_default_in_a_later_layer_replaces_an_earlier_value():
    assert merge({"seed": 4}, {"seed": 1}).seed == 1


@pytest.mark.parametrize("settings", [{}, {"options.size": 3, "model.attention.radius": 2}])
def test_a_config_is_frozen_and_gives_each_value_in_every_form(settings):
    config = merge(settings)
    expected = {key: x.default for key, x in SETTINGS.items()} | settings
    assert flatten(config) == flatten(config.to_dict()) == expected
    assert {key: config[key] for key in expected} == expected
    assert config.model.attention.radius == expected["model.attention.radius"]
    assert config == merge(config.to_dict()) != merge(settings, {"seed": 2})
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.model.dropout = 0.5


def test_each_settings_annotation_is_the_type_of_its_default():
    def check(section):
        for name, setting in section.own_settings().items():
            annotation = section.__annotations__[name]
            if name != "quoted":
                assert type(setting.default) is (typing.get_origin(annotation) or annotation), name
        for inner in section.subsections().values():
            check(inner)

    check(Config)


@pytest.mark.parametrize("format", SETTINGS["data.format"].choices)
def test_the_format_of_the_files_does_not_choose_the_task(format):
    files = {"data.train": "pairs", "data.format": format}
    assert merge(files).task_kind is TaskKind.TRANSLATION
    assert merge(files, {"decode.metric": "rouge"}).task_kind is TaskKind.APPLICATION
