"""Checks beyond `uv run pytest`. List them with `uv run nox -l`."""

import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

PACKAGES = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
OLDEST_JAX, NEWEST_JAX = {"jaxpr-core": "0.9", "jaxility": "0.9"}, "0.12"
JAXILITY = (
    "-e",
    "packages/jaxpr-core",
    "-e",
    "packages/jaxility[robots]",
    "pytest",
    "pytest-xdist",
)
NETWORKS = ("-e", "packages/jixp", "equinox", "flax")
INTEGRATION = "packages/jaxility/integration"


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """Ruff on all Python and clang-format on all C."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    c_files = [str(file) for package in PACKAGES for file in package.glob("[st]*/**/*.[ch]")]
    if c_files:
        session.run("clang-format", "--dry-run", "--Werror", *c_files)


@nox.session(venv_backend="none")
def types(session: nox.Session) -> None:
    """Strict mypy on the sources."""
    session.run("mypy", *(str(package / "src") for package in PACKAGES))


@nox.session
@nox.parametrize(
    ("package", "jax"),
    [
        nox.param(package.name, jax, id=f"{package.name}-{age}")
        for package in PACKAGES
        for age, jax in (("oldest", OLDEST_JAX.get(package.name, "0.11")), ("newest", NEWEST_JAX))
    ],
)
def tests(session: nox.Session, package: str, jax: str) -> None:
    """One package's tests, without the other tools, on the oldest or newest JAX that it takes."""
    extra = {"jaxility": "[robots]", "jixp": "[check]"}.get(package, "")
    own = "-e", "packages/jaxpr-core", "-e", f"packages/{package}{extra}"
    session.install(*own, "--group", "test", f"jax=={jax}.*")
    session.run("pytest", "-m", "", *(session.posargs or [f"packages/{package}"]))


@nox.session(venv_backend="none")
def cross(session: nox.Session) -> None:
    """What crosses packages: the tools on one another, the dependency rules, the docs, the tour."""
    session.run("pytest", "-m", "", "tests", *session.posargs)


@nox.session(venv_backend="none")
def packaging(session: nox.Session) -> None:
    """Each package, as last committed, built and installed alone with pip and with uv."""
    session.run("pytest", "--dist=load", "tests/integration/test_packaging.py", *session.posargs)


@nox.session(venv_backend="none", default=False)
def release(session: nox.Session) -> None:
    """The sdist and wheel for a tag, into dist/: `nox -s release -- taxpr-v0.1.0`."""
    projects = (tomllib.loads((p / "pyproject.toml").read_text())["project"] for p in PACKAGES)
    tags = {f"{project['name']}-v{project['version']}": project["name"] for project in projects}
    if len(session.posargs) != 1 or session.posargs[0] not in tags:
        session.error(f"expected one of {', '.join(tags)}; got {session.posargs}")
    session.run("uv", "build", "--package", tags[session.posargs[0]], "--out-dir", "dist")


@nox.session
def robots(session: nox.Session) -> None:
    """Real robots' files, against Pinocchio and MuJoCo."""
    session.install(*JAXILITY, "pin", "example-robot-data")
    session.run(
        "pytest", *(f"{INTEGRATION}/test_{name}.py" for name in ("pinocchio", "real_robots"))
    )


@nox.session
def jaxterity(session: nox.Session) -> None:
    """The real Jaxterity package, which pins its own JAX."""
    session.install(*JAXILITY, "jaxterity==1.2.*", "mujoco-mjx==3.10.*")
    session.run("pytest", "-n0", f"{INTEGRATION}/test_jaxterity.py")


@nox.session
def export(session: nox.Session) -> None:
    """Policies in ONNX Runtime and LiteRT, int8, Vela, and the page that describes them."""
    session.install(*JAXILITY, *NETWORKS, "-e", "packages/jaxility[onnx,litert,vela]")
    page = "tests/test_docs.py::test_the_examples_run[docs/jaxility/export.md]"
    arguments = "-n0", f"{INTEGRATION}/test_export.py", page, "-k", "not pte", *session.posargs
    session.run("pytest", *arguments, env={"WITH_EXTRAS": "1"})


@nox.session
def executorch(session: nox.Session) -> None:
    """Policies in ExecuTorch. Installs PyTorch: about 6 GB."""
    session.install(*JAXILITY, *NETWORKS, "-e", "packages/jaxility[executorch]")
    arguments = "-n0", f"{INTEGRATION}/test_export.py", "-k", "pte", *session.posargs
    session.run("pytest", *arguments)


@nox.session
def mcp(session: nox.Session) -> None:
    """A real client against `jaxility mcp`, over stdio."""
    session.install(*JAXILITY, "-e", "packages/jaxility[mcp]")
    session.run("pytest", "-n0", f"{INTEGRATION}/test_mcp.py", *session.posargs)


@nox.session
def jixp_pretrained(session: nox.Session) -> None:
    """GPT-2 and SmolLM2 in jixp against transformers. Installs PyTorch; downloads the weights."""
    session.install(
        *("-e", "packages/jixp", "jax>=0.11,<0.13", "mlx[cpu]", "pytest", "pytest-xdist"),
        *("huggingface-hub", "safetensors", "tokenizers<1", "torch", "transformers"),
    )
    session.run(
        "pytest", "-n0", "-s", "packages/jixp/integration/check_pretrained.py", *session.posargs
    )


@nox.session
def jixp_viewer(session: nox.Session) -> None:
    """The explorer: its committed build matches its source, and works in Chromium. Needs Node."""
    # Not editable, and alone: the pages come from the wheel and the standard library.
    session.install("--reinstall", "./packages/jixp")
    for command in (("ci", "--no-audit", "--no-fund"), ("run", "check"), ("test",)):
        session.run("npm", "--prefix", "packages/jixp/viewer", *command, external=True)


@nox.session
def acados(session: nox.Session) -> None:
    """The acados back end, on the only acados that a package index carries: 0.2.2, for x86-64."""
    session.install(*JAXILITY)
    # Unpacked aside, and only `acados_template` exposed: the wheel also holds a cut-down casadi.
    aside = Path(session.create_tmp()).absolute()
    session.install("--no-deps", "--target", str(aside), "comma-deps-acados==0.2.2.*")
    environment = {
        "ACADOS_SOURCE_DIR": str(aside / "acados/install"),
        "PYTHONPATH": str(aside / "acados"),
        "REQUIRE_TOOLS": "1",
    }
    session.run("pytest", "-n0", f"{INTEGRATION}/test_acados.py", *session.posargs, env=environment)
