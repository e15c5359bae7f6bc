"""A program written against the first release keeps working: its lists may only grow."""

import pytest

import jaxmt
from tests.release import surface

COMMANDS, NAMES, SETTINGS = (
    surface.read_json(surface.HERE / "lists" / f"{name}.json")
    for name in ("commands", "names", "settings")
)
CONFIGS = (surface.HERE / "lists" / "configs.txt").read_text().split()
# For a number of values that an argument took, the others that take as many.
WIDER = {None: ("?", "+", "*"), "+": ("*",)}
LARGE = 1_000_000  # stands for a range that has no end


@pytest.fixture(scope="module")
def commands():
    return surface.commands()


@pytest.fixture(scope="module")
def names():
    return surface.names()


@pytest.fixture
def refusal(tmp_path):
    """The message of a `train` that has been given something to refuse."""

    def train(config, overrides):
        with pytest.raises(jaxmt.InputError) as caught:
            jaxmt.train(config, tmp_path / "run", overrides)
        return str(caught.value)

    return train


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_the_arguments_that_it_did(command, commands):
    then, now = COMMANDS[command], commands[command]
    assert not then.keys() - now.keys(), "these are gone"
    assert not [name for name in now.keys() - then.keys() if now[name]["required"]]
    for name, old in then.items():
        new = now[name]
        assert new["number"] == old["number"], name
        assert new["nargs"] in (old["nargs"], *WIDER.get(old["nargs"], ())), name
        assert new["required"] <= old["required"] and new["repeats"] >= old["repeats"], name
        if new["choices"] is not None:
            assert old["choices"] and set(old["choices"]) <= set(new["choices"]), name


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_used_as_it_was(name, names):
    old, new = NAMES[name], names[name]
    if isinstance(old, str):
        assert new == old
        return
    kept = {parameter[0]: parameter for parameter in new}
    for place, (parameter, kind, *default) in enumerate(old):
        _, new_kind, *new_default = kept.pop(parameter)
        assert new_kind in (kind, "positional_or_keyword"), parameter
        assert kind == "keyword_only" or new[place][0] == parameter, f"{parameter} has moved"
        assert not default or new_default, f"{parameter} must now be given"
    assert not [x for x, kind, *default in kept.values() if not (default or "var_" in kind)]


def test_an_input_error_is_a_value_error():
    assert issubclass(jaxmt.InputError, ValueError)


def allowed(setting):
    """All of a setting's choices, or both ends of its range."""
    default = setting["default"]
    if isinstance(default, bool):
        return [True, False, "True", "false", "1", "0"]
    if isinstance(default, str):
        return setting.get("takes", [default, "anything"])
    step = 1e-9 if isinstance(default, float) else 1
    ends = [
        setting["above"] + step if "above" in setting else setting["least"],
        setting["below"] - step if "below" in setting else setting.get("most", LARGE),
    ]
    return [ends, "1,2"] if isinstance(default, list) else [*ends, str(default)]


@pytest.mark.parametrize("section", sorted({key.partition(".")[0] for key in SETTINGS}))
def test_every_setting_takes_the_values_that_it_did(section, refusal):
    """Values are checked one by one before anything is read. So a value is allowed if the
    refusal is of a bad one that comes after it."""
    for key in (key for key in SETTINGS if key.startswith(section)):
        bad = {"slurm.nodes" if key == "slurm.requeues" else "slurm.requeues": "no-number"}
        for value in allowed(SETTINGS[key]):
            assert "no-number" in refusal({key: value}, bad), (key, value)
        assert key in refusal({key: [None]}, bad), "the later value hid this one"


@pytest.mark.parametrize("config", CONFIGS)
def test_a_built_in_config_is_still_found(config, refusal):
    assert "no-number" in refusal(config, {"seed": "no-number"})
