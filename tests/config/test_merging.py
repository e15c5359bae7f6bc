"""The short cuts in `merge`, against checking every value and `ConfigDict`'s own constructor."""

import pytest
from ml_collections import ConfigDict

from jaxmt.config.merging import convert, flatten, merge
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
def test_the_config_is_the_one_that_the_constructor_makes(settings):
    config = merge(settings)
    assert config == ConfigDict(config.to_dict()).lock()
    assert flatten(config) == {key: x.default for key, x in SETTINGS.items()} | settings
    assert config.model.attention is not merge(settings).model.attention
