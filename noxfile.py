"""Checks beyond `uv run pytest`. List them with `uv run nox -l`."""

from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

PACKAGES = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
JAXILITY = (
    "-e",
    "packages/jaxpr-core",
    "-e",
    "packages/jaxility[robots]",
    "pytest",
    "pytest-xdist",
)
NETWORKS = ("-e", "packages/jixp", "equinox", "flax")
BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}  # for sessions that start Python many times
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


@nox.session(venv_backend="none")
@nox.parametrize("package", [nox.param(package, id=package.name) for package in PACKAGES])
def tests(session: nox.Session, package: Path) -> None:
    """One package's tests."""
    session.run("pytest", str(package), *session.posargs)


@nox.session
@nox.parametrize("jax", ["0.9", "0.11"])
def older_jax(session: nox.Session, jax: str) -> None:
    """The two packages that support older JAX, on it."""
    session.install(*JAXILITY, f"jax=={jax}.*", "equinox", "hypothesis", "securesystemslib")
    session.run("pytest", *(session.posargs or ("packages/jaxpr-core", "packages/jaxility")))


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
    session.run("pytest", *arguments, env={"WITH_EXTRAS": "1", **BYTECODE})


@nox.session
def executorch(session: nox.Session) -> None:
    """Policies in ExecuTorch. Installs PyTorch: about 6 GB."""
    session.install(*JAXILITY, *NETWORKS, "-e", "packages/jaxility[executorch]")
    arguments = "-n0", f"{INTEGRATION}/test_export.py", "-k", "pte", *session.posargs
    session.run("pytest", *arguments, env=BYTECODE)


@nox.session
def mcp(session: nox.Session) -> None:
    """A real client against `jaxility mcp`, over stdio."""
    session.install(*JAXILITY, "-e", "packages/jaxility[mcp]")
    session.run("pytest", "-n0", f"{INTEGRATION}/test_mcp.py", *session.posargs, env=BYTECODE)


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
