import gc
import os

# Each worker has one core, and idle BLAS threads would spin on the others'.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure(config):
    """The tests start Python and import JAX many times. If bytecode may not be written beside its
    source, keep it in pytest's cache."""
    if hasattr(config, "cache") and os.environ.pop("PYTHONDONTWRITEBYTECODE", ""):
        os.environ["PYTHONPYCACHEPREFIX"] = str(config.cache.mkdir("bytecode"))


def pytest_collection_finish():
    """With JAX, SciPy and MuJoCo imported, each full collection walks many lasting objects."""
    gc.set_threshold(100_000, 20, 100)
