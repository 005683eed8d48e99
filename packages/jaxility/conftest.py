import os

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jaxility
from jaxility import MissingToolError


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory, pytestconfig):
    """Keep the tests' keys away from the user's, and the C cache from one run to the next."""
    folder = tmp_path_factory.mktemp("home")
    if cache := getattr(pytestconfig, "cache", None):
        (folder / "cache").symlink_to(cache.mkdir("jaxility"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXILITY_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def xla_cache(tmp_path_factory):
    """Each build compiles its robot with XLA, to check the C, and most robots are built often."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    compilation_cache.set_cache_dir(str(tmp_path_factory.mktemp("xla")))
    compilation_cache.reset_cache()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A missing tool skips a test, unless REQUIRE_TOOLS is set, as it is in CI."""
    try:
        return (yield)
    except MissingToolError as error:
        if os.environ.get("REQUIRE_TOOLS"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`jaxility.build`, once for each set of arguments. Tests must leave these folders alone."""
    artifacts = {}

    def build(robot="cartpole", *, target="host", precision=None, toolchain=None, **options):
        template, backend = options.pop("template", None), options.pop("backend", "native")
        more = {name: options.pop(name, None) for name in ("estimator", "recorder")}
        key = (robot, target, precision, toolchain, template, backend, repr([more, options]))
        if key not in artifacts:
            artifacts[key] = jaxility.build(
                robot,
                target=target,
                precision=precision,
                toolchain=toolchain,
                template=template,
                backend=backend,
                template_options=options,
                **more,
                out=tmp_path_factory.mktemp("build"),
            )
        return artifacts[key]

    return build
