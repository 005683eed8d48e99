import pytest


@pytest.fixture(autouse=True)
def home(tmp_path_factory, pytestconfig, monkeypatch):
    """Keep the tests' keys away from the user's, and share zig's cache with jaxility's tests."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "cache").symlink_to(pytestconfig.cache.mkdir("jaxility"))
    monkeypatch.setenv("JAXILITY_HOME", str(folder))
