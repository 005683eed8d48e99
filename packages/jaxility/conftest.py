import os

import pytest

import jaxility
from jaxility._errors import MissingToolError


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory, pytestconfig):
    """Keep the tests' keys away from the user's, and zig's cache from one run to the next."""
    folder = tmp_path_factory.mktemp("home")
    if cache := getattr(pytestconfig, "cache", None):
        (folder / "cache").symlink_to(cache.mkdir("jaxility"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXILITY_HOME", str(folder))
        yield folder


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
        key = (robot, target, precision, toolchain, template, backend, repr(options))
        if key not in artifacts:
            artifacts[key] = jaxility.build(
                robot,
                target=target,
                precision=precision,
                toolchain=toolchain,
                template=template,
                backend=backend,
                template_options=options,
                out=tmp_path_factory.mktemp("build"),
            )
        return artifacts[key]

    return build
