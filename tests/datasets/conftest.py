import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Keeps the tests out of the user's own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
