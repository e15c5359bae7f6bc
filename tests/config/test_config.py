import pytest

from jaxmt.config.config_files import load_experiment
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.settings_checks import merge_and_check


def test_command_line_text_takes_the_settings_type():
    given = {"model.input_feeding": "False", "model.dropout": "0", "train.steps": "1e3"}
    config = merge_and_check(
        given, {"sweep.seeds": "3,4", "model": {"attention": {"score": "mult"}}}
    )
    assert config.model.input_feeding is False
    assert (config.model.dropout, config.train.steps, config.sweep.seeds) == (0.0, 1000, (3, 4))
    assert config.model.attention.score == "general"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.dropuot": 0.1}, "model.dropuot; the nearest known one is model.dropout"),
        ({"dropout": 0.1}, "nearest known one is model.dropout"),
        ({"model.dropout": 1}, "model.dropout must be below 1"),
        ({"model.dropout": "0,3"}, "must be a number"),
        ({"train.learning_rate": "nan"}, "must be a number"),
        ({"train.learning_rate": 0}, "must be above 0"),
        ({"train.steps": 2.5}, "must be a whole number"),
        ({"train.steps": True}, "must be a whole number"),
        ({"train.keep_last": 1}, "at least 2"),
        ({"decode.beam_size": 10**6}, "at most 1000"),
        ({"model.reverse_source": "nope"}, "True or False"),
        ({"model.attention.window": "local"}, "one of global, local_m, local_p, none"),
        ({"data.train": 3}, "must be text"),
        ({"model.bidirectional": True, "model.hidden_size": 7}, "even"),
        ({"train.schedule": "inverse_sqrt"}, "warmup_steps"),
        ({"train.schedule": "plateau", "train.evaluate": False}, "needs dev scores"),
        ({"train.patience": 2, "data.train": "mine"}, "needs dev scores"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        merge_and_check(settings)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def get_config():\n c = jaxmt.default_config()\n c.model.dropuot = 0", "line 4.*dropuot"),
        ("def get_config():\n return {'model': {'dropuot': 0}}", "dropuot.*model.dropout"),
        ("get_config = dict\ndef sweep(add):\n add('a', {'model.dropuot': 0})", "line 4.*dropuot"),
        ("def get_config(:", "SyntaxError.*line 2"),
        ("def get_config(): pass", "must return a config"),
        ("", "no get_config"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"import jaxmt\n{body}\n")
    with pytest.raises(InputError, match=f"mine.py.*{message}"):
        load_experiment(tmp_path / "mine.py")


def test_a_config_file_may_have_a_byte_order_mark_crlf_and_variants(tmp_path):
    path = tmp_path / "a:b.py"
    path.write_bytes(b"\xef\xbb\xbfdef get_config(variant='1'):\r\n    return {'seed': variant}")
    assert load_experiment(path).config.seed == 1
    assert load_experiment(f"{path}:7").config.seed == 7


def test_unknown_configs_and_variants_list_the_known_ones():
    with pytest.raises(InputError, match=r"no config loung.*luong"):
        load_experiment("loung:toy")
    with pytest.raises(InputError, match="toy, multi30k, tuned, converged"):
        load_experiment("luong:big")
