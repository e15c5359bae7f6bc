import pytest

from jaxmt.data.cache import cached_folder


@pytest.mark.parametrize("damage", [lambda x: x.unlink(), lambda x: x.write_text("a\n")])
def test_an_entry_is_made_once_and_again_if_it_has_lost_text(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    made = []

    def path():
        return (
            cached_folder("name", lambda x: made.append((x / "test").write_text("a\nb\n"))) / "test"
        )

    assert path() == path() and len(made) == 1
    damage(path())
    assert path().read_text() == "a\nb\n" and len(made) == 2
