"""Configs in YAML."""

import pytest

import jaxmt
from jaxmt.cli.train import default_folder
from jaxmt.config.config_files import RowDefinition, load_experiment
from jaxmt.config.merging import flatten

TABLE = """
data: {train: corpus/train, source_lang: en}
model:
  hidden_size: 64
  attention.score: dot
sweep.seeds: [4, 5]
options:
  tau: 1.0
published: Luong et al.
published_settings: {model.hidden_size: 1000}
rows:
  base:
  "on": &feeding
    model.input_feeding: yes
  sharp:
    <<: *feeding
    options: {tau: 2}
    published: {bleu: 20.9, note: Table 4}
  both:
    reuses: [base, sharp]
"""
SAME_IN_PYTHON = """
PUBLISHED, PUBLISHED_SETTINGS = "Luong et al.", {"model.hidden_size": 1000}
def get_config():
    model = {"hidden_size": 64, "attention.score": "dot"}
    data = {"train": "corpus/train", "source_lang": "en"}
    return {"data": data, "model": model, "sweep.seeds": (4, 5), "options.tau": 1.0}
def sweep(add):
    add("base", {})
    add("on", {"model.input_feeding": True})
    add("sharp", {"model.input_feeding": True, "options.tau": 2}, {"bleu": 20.9, "note": "Table 4"})
    add("both", {}, reuses=["base", "sharp"])
"""


@pytest.fixture
def load(tmp_path):
    def load(text, plugin="", encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_experiment(tmp_path / "mine.yaml", plugin)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_means_what_it_does_in_python(load, tmp_path, encoding):
    (tmp_path / "mine.py").write_text(SAME_IN_PYTHON)
    expected = load_experiment(tmp_path / "mine.py")
    found = load(TABLE.replace("\n", "\r\n"), encoding=encoding)
    assert repr(flatten(found.config) | {"plugin": ""}) == repr(
        flatten(expected.config) | {"plugin": ""}
    )
    assert vars(found) | {"config": None} == vars(expected) | {"config": None}
    assert found.config.plugin == "" and found.config.train.epochs == "auto"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.learning_rate", "1e-3", 0.001),
        ("data.target_lang", "no", "no"),
        ("data.weights", "2:1", "2:1"),
        ("data.weights", "[2, 1]", "2:1"),
        ("train.snapshots", "100", "100"),
        ("train.batch_size", "010", 10),
        ("train.steps", "10_000", 10_000),
        ("model.input_feeding", "off", False),
        ("data.quoted", "no", False),
        ("data.test", "null", ""),
        ("model.hidden_size", "auto", "auto"),
        ("sweep.seeds", "7", (7,)),
        ("sweep.baseline", "2024-01-01", "2024-01-01"),
        ("options.rate", "1e-3", 0.001),
        ("options.rank", "4", 4),
        ("options.gate", "false", False),
        ("options.ratio", "2:1", "2:1"),
        ("options.language", '"no"', "no"),
        ("options.code", "'007'", "007"),
    ],
)
def test_a_value_has_its_settings_type(load, key, text, value):
    assert repr(flatten(load(f"{key}: {text}").config)[key]) == repr(value)


@pytest.mark.parametrize("is_named_in_file", [False, True])
def test_a_plugin_gives_its_options_their_types(load, tmp_path, is_named_in_file):
    plugin = tmp_path / "parts.py"
    plugin.write_text("def get_config(): return {'options': {'gain': 1.0, 'gate': True, 'n': 2}}")
    text = "options: {gain: 5, gate: no}\nrows: {low: {options.gain: 0.5}}\n"
    found = load(f"{text}plugin: [{plugin}]") if is_named_in_file else load(text, plugin)
    assert repr(found.config.options.to_dict()) == repr({"gain": 5.0, "gate": False, "n": 2})
    assert found.rows == [RowDefinition("low", {"options.gain": 0.5}, {})]
    assert found.config.plugin == str(plugin)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed is given twice; it is also on line 1"),
        ("model: {dropout: 0.1}\nmodel.dropout: 0.2", "line 2: model.dropout is given twice"),
        ("rows:\n  a:\n  a:", "line 3: a is given twice"),
        ("model:\n  dropuot: 0.1", "line 2: unknown setting model.dropuot; the nearest"),
        ("modle:\n  dropout: 0.1", "line 1: unknown setting modle"),
        ("seed: 1\nmodel.dropout: 2", "line 2: model.dropout must be below 1"),
        ("model.dropout: [0.1, 0.2]", "line 1: model.dropout takes one value, not a list"),
        ("model.dropout:", "line 1: model.dropout must be a number"),
        ("model: big", "line 1: model must consist of lines such as"),
        ("# Nothing else.", "has no settings"),
        ("- seed: 1", "line 1: a config must consist of"),
        ("rows:\n  - a", "line 2: rows must consist of"),
        ("rows:\n  a: {options.tau: 1}", "line 2: no config file declares options.tau"),
        ("rows:\n  a: {published: {bleu: high}}", "line 2: the published bleu must be a number"),
        ("options.gate: off", "line 1: options.gate is off, which is ambiguous"),
        ("options.a-b: 1", "line 1: options.a-b cannot be an option"),
        ("model:\n\tdropout: 0.1", "line 2: this is not valid YAML"),
        ("sweep.seeds: [1, 2\nseed: 1\n", "flow sequence from line 1"),
        ("seed: 1\n---\nseed: 2", "line 2: this is not valid YAML"),
        ("seed: *missing", "line 1: this is not valid YAML"),
        ("model: &m {<<: *m}", "merges a mapping into itself"),
        ("model: &m {attention: *m}", "unknown setting model.attention.attention"),
        ("seed: 1\n# caf\xe9 au lait", "line 2: invalid continuation byte; save it as UTF-8"),
    ],
)
def test_a_mistake_is_refused_with_its_line(refused, tmp_path, text, message):
    (path := tmp_path / "mine.yml").write_text(text, "latin-1")
    error = refused("train", f"--config={path}", f"--workdir={tmp_path / 'run'}")
    assert message in error and str(path) in error and not (tmp_path / "run").exists()


def test_a_tag_builds_no_object(load, tmp_path):
    with pytest.raises(jaxmt.InputError, match="line 1: a config takes no YAML tags"):
        load(f"seed: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    assert not (tmp_path / "made").exists()


def test_a_file_has_no_variants_and_names_its_folder(load, tmp_path):
    assert load("{}").name == "mine"
    assert default_folder("some/mine.yaml").as_posix() == "runs/mine"
    with pytest.raises(jaxmt.InputError, match="has no variant large"):
        load_experiment(f"{tmp_path / 'mine.yaml'}:large")
