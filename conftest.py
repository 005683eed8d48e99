import os


def pytest_configure(config):
    """The tests start Python and import JAX many times. If bytecode may not be written beside its
    source, keep it in pytest's cache."""
    if hasattr(config, "cache") and os.environ.pop("PYTHONDONTWRITEBYTECODE", ""):
        os.environ["PYTHONPYCACHEPREFIX"] = str(config.cache.mkdir("bytecode"))
