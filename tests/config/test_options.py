"""Options, several plugin files, neighbours and the hash of a plugin's code."""

import importlib
import logging
import sys

import pytest

import jaxmt
from jaxmt.config import plugins
from jaxmt.config.config_files import load_experiment
from jaxmt.sweeps.plan import make_plan
from jaxmt.tasks.settings_checks import merge_and_check

IDEA = """
def sharp(logits, visible, power):
    import jax
    return jax.nn.softmax(logits * power)
"""
CONFIG = """
import jaxmt
from idea import sharp

def get_config():
    config = jaxmt.default_config()
    config.options.power, config.options.unread = 2.0, "x"
    return config

def sweep(add):
    add("soft", {})
    add("sharp", {"model.attention.normalizer": "plugin:sharp"})
"""
SHARP = {"model.attention.normalizer": "plugin:sharp"}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "idea.py").write_text(IDEA)
    (tmp_path / "mine.py").write_text(CONFIG)
    return tmp_path / "mine.py"


@pytest.fixture
def warnings(caplog):
    """Returns those since its last call."""
    caplog.set_level(logging.WARNING, "jaxmt")

    def take():
        text = caplog.text
        caplog.clear()
        return text

    return take


def test_an_option_keeps_its_declared_type():
    declared = {"options": {"tau": 1.0, "rank": 2, "on": False, "name": "a"}}
    given = {"options.tau": "8", "options.rank": "3", "options.on": "true", "options.name": "4"}
    assert repr(merge_and_check(declared, given).options) == repr(
        {"name": "4", "on": True, "rank": 3, "tau": 8.0}
    )


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ({"tau": 1.0}, {"tua": 2}, "declares options.tua; the declared options are options.tau"),
        ({"rank": 1}, {"rank": "0.5"}, "options.rank must be a whole number"),
        ({"sizes": [1, 2]}, {}, "must be a number, text, True or False"),
        ({"a": {"b": 1}}, {}, "options.a.b cannot be an option"),
        ({"keys": 1}, {}, "options.keys cannot be an option"),
    ],
)
def test_a_bad_option_is_refused_by_name(declared, given, message):
    with pytest.raises(jaxmt.InputError, match=message):
        merge_and_check({"options": declared}, {"options": given})


def test_an_option_is_crossed_only_with_the_rows_that_read_it(config, warnings):
    grid = {"options.power": [1, 3], "options.unread": ["y", "z"]}
    plan, _ = make_plan(config, {}, None, "*", grid)
    assert [row.name for row in plan.rows] == ["soft", "sharp,power=1.0", "sharp,power=3.0"]
    assert "No row uses the grid's options.unread" in warnings()
    make_plan(config, {"options.power": 3}, None, "soft", {})
    assert "options.power has no effect" in warnings()


def test_a_plugin_file_brings_its_options_to_another_config(config):
    plan, _ = make_plan("luong", SHARP | {"plugin": config}, None, "global-dot", {})
    assert plan.rows[0].config["options.power"] == 2


def test_an_option_cannot_take_the_name_of_what_jaxmt_gives(config):
    config.write_text("def own(learning_rate): pass")
    settings = {"options.learning_rate": 1.0, "train.optimizer": "plugin:own", "plugin": config}
    with pytest.raises(jaxmt.InputError, match="rename options.learning_rate"):
        plugins.check(merge_and_check(settings))


def test_each_config_imports_its_own_neighbours_and_hides_no_package(tmp_path):
    path = list(sys.path)
    for seed in 3, 4:
        (folder := tmp_path / str(seed)).mkdir()
        (folder / "idea.py").write_text(f"SEED = {seed}")
        (folder / "colorsys.py").write_text("raise ImportError")
        (folder / "mine.py").write_text(
            "import colorsys\nfrom idea import SEED\ndef get_config(): return {'seed': SEED}"
        )
        assert load_experiment(folder / "mine.py").config.seed == seed
    assert sys.path == path and "idea" not in sys.modules
    (folder / "idea.py").write_text("\n1 / 0")
    with pytest.raises(jaxmt.InputError, match="idea.py, line 2: ZeroDivisionError"):
        load_experiment(folder / "mine.py")


def test_parts_come_from_several_files_and_the_last_of_two_counts(config, warnings):
    other = config.with_name("other.py")
    other.write_text("def sharp(logits, visible): return 'other'\ndef own(x, y): return 1")
    settings = SHARP | {"decode.metric": "plugin:own"}
    both = merge_and_check(load_experiment(config, [other]).config, settings)
    plugins.check(both)
    assert plugins.make(both, "model.attention.normalizer")(0, 0) == "other"
    assert "both define sharp" in warnings()
    assert isinstance(both.plugin, str) and merge_and_check(both).plugin == both.plugin


@pytest.mark.slow
def test_a_run_warns_of_other_code_and_refuses_another_value_of_its_option(
    config, tiny, tmp_path, warnings
):
    run, idea = tmp_path / "run", tmp_path / "idea.py"
    settings = tiny | SHARP | {"train.steps": 1, "train.evaluate": False}
    jaxmt.train(config, run, settings)
    jaxmt.export(run, tmp_path / "export")

    idea.write_text(f"# A comment.\n{IDEA}")
    config.write_text(CONFIG.replace('"x"', '"y"') + '    add("new", {})')
    jaxmt.train(config, run, settings)
    jaxmt.load(run, plugin=idea)
    assert "other code" not in warnings()
    with pytest.raises(jaxmt.InputError, match="options.power was 2.0, now 3.0"):
        jaxmt.train(config, run, settings | {"options.power": 3})

    idea.write_text(IDEA.replace("* power", "/ power"))
    for folder in run, tmp_path / "export":
        jaxmt.load(folder, plugin=config)
        assert f"{folder} was trained with other code for plugin:sharp" in warnings()
    with pytest.raises(jaxmt.InputError, match="the code of plugin:sharp changed"):
        jaxmt.train(config, run, settings)


def test_what_a_plugin_is_given_has_an_effect_and_an_idle_plugins_option_has_none(config):
    config.write_text("class S:\n def __init__(self, scale, tau): pass\n keys = __call__ = 0")
    own = {"plugin": config, "options.tau": 1.0}
    model = {"model.encoder": "none", "model.decoder": "transformer"}
    model["model.transformer.score"] = "plugin:S"
    assert make_plan(own | model, {}, None, "*", {"model.attention.scale": [0, 1]})[0].rows[1:]
    idle = {"model.attention.window": "none", "model.attention.score": "plugin:S"}
    assert not make_plan(own | idle, {}, None, "*", {"options.tau": [1, 8]})[0].rows[1:]


def test_a_given_plugin_stands_in_for_a_lost_one_and_need_not_give_a_config(config):
    config.write_text(IDEA + "def get_config(variant=''): return {}[variant]")
    lost = SHARP | {"plugin": config.with_name("gone.py"), "options.power": 1.0}
    plugins.check(load_experiment(lost, config).config)


def test_a_neighbour_counts_in_the_hash_though_it_was_imported_before(config, monkeypatch):
    first = plugins.hashes(merge_and_check(load_experiment(config).config, SHARP))
    monkeypatch.syspath_prepend(config.parent)
    importlib.import_module("idea")
    again = plugins.hashes(merge_and_check(load_experiment(config).config, SHARP))
    del sys.modules["idea"]
    assert again == first


@pytest.mark.parametrize("imported", [False, True])
def test_every_declared_file_counts_wherever_its_part_is_defined(tmp_path, imported):
    paths = [tmp_path / language / "words.txt" for language in ("en", "de")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("word")
    idea = f"FILES = {list(map(str, paths * 2))}\nclass Mine:\n    def keys(self): pass\n"
    (tmp_path / "idea.py").write_text(idea)
    (tmp_path / "importer.py").write_text("from idea import Mine")
    plugin = tmp_path / ("importer.py" if imported else "idea.py")
    config = merge_and_check({"plugin": plugin, "model.attention.score": "plugin:Mine"})
    assert plugins.declared_files(config) == {"words.txt": paths[0], "words.txt (2)": paths[1]}
    paths[1].unlink()
    with pytest.raises(jaxmt.InputError, match="lists words.txt in FILES, but there is no file"):
        plugins.declared_files(config)
