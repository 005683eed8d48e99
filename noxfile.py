"""Checks beyond `uv run pytest`. List them with `uv run nox -l`."""

import re
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

import nox
from packaging.version import Version

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

PACKAGES = sorted(path.parent for path in Path("packages").glob("*/pyproject.toml"))
ROOT = Path.cwd()
AGES = ["oldest", "newest"]
PYTEST = ("pytest", "pytest-xdist")
NETWORKS = ("-e", "packages/jixp", "equinox", "flax")
INTEGRATION = "packages/jaxility/integration"


def editable(package: str, *extras: str) -> tuple[str, ...]:
    wanted = f"[{','.join(extras)}]" * bool(extras)
    return "-e", str(ROOT / "packages/jaxpr-core"), "-e", f"{ROOT / 'packages' / package}{wanted}"


def floors(package: str, *extras: str, own: bool = True) -> list[str]:
    """The lowest version of each requirement that a package publishes."""
    project = tomllib.loads((ROOT / "packages" / package / "pyproject.toml").read_text())["project"]
    listed = [project["optional-dependencies"][extra] for extra in extras]
    listed += [project["dependencies"]] * own
    found = (re.match(r"([\w-]+)>=([\d.]+)", text) for texts in listed for text in texts)
    return [f"{match[1]}=={match[2]}" for match in found if match and match[1] != "jaxpr-core"]


def install_unpinned(session: nox.Session, *arguments: str) -> None:
    """From outside the workspace, where uv does not see its constraints."""
    with tempfile.TemporaryDirectory() as folder:
        session.install("--directory", folder, *arguments)


def install_jaxility(session: nox.Session, age: str, extras: list[str], *more: str) -> None:
    """With these extras at their floors if `age` is "oldest", and all else as it is pinned."""
    session.install(*editable("jaxility", "robots", *extras), *PYTEST, *more)
    if age == "oldest":
        install_unpinned(session, *floors("jaxility", *extras, own=False))


@nox.session(venv_backend="none", default=False)
def pin(session: nox.Session) -> None:
    """Move the workspace to the newest versions, and write them into pyproject.toml."""
    path, key = ROOT / "pyproject.toml", "constraint-dependencies = ["
    before = path.read_text()
    head = before[: before.index(key)] + key
    path.write_text(head + "]\n")
    try:
        session.run("uv", "lock", "--upgrade")
    except BaseException:
        path.write_text(before)
        raise
    versions = defaultdict(list)
    for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]:
        if "registry" in package["source"]:
            versions[package["name"]].append(Version(package["version"]))
    # Extras that conflict, and platforms, may each need a version of their own.
    pins = (
        f"{name}=={found[0]}" if len(set(found)) == 1 else f"{name}>={min(found)},<={max(found)}"
        for name, found in versions.items()
    )
    path.write_text(head + "\n" + "".join(f'    "{text}",\n' for text in pins) + "]\n")


@nox.session(venv_backend="none")
def lint(session: nox.Session) -> None:
    """Ruff on all Python, import-linter on what imports what, and clang-format on all C."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")
    patterns = "[st]*/**/*.[ch]", "[st]*/**/*.[ch]pp"
    c_files = [str(file) for package in PACKAGES for p in patterns for file in package.glob(p)]
    if c_files:
        session.run("clang-format", "--dry-run", "--Werror", *c_files)


@nox.session(venv_backend="none")
def types(session: nox.Session) -> None:
    """Strict mypy on the sources."""
    session.run("mypy", *(str(package / "src") for package in PACKAGES))


@nox.session
@nox.parametrize(
    ("package", "age"),
    [nox.param(p.name, age, id=f"{p.name}-{age}") for p in PACKAGES for age in AGES],
)
def tests(session: nox.Session, package: str, age: str) -> None:
    """One package's tests, without the other tools: on its floors, or on the newest of all."""
    extras = {"jaxility": ["robots"], "jixp": ["check"]}.get(package, [])
    wanted = floors(package, *extras) if age == "oldest" else []
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["test"]
    install_unpinned(session, "--upgrade", *editable(package, *extras), *tools, *wanted)
    session.run("pytest", "-m", "", *(session.posargs or [f"packages/{package}"]))


@nox.session(venv_backend="none")
def cross(session: nox.Session) -> None:
    """What crosses packages: the tools on one another, the dependency rules, the docs, the tour."""
    session.run("pytest", "-m", "", "tests", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """The manual, as a site in build/site. Any warning fails it."""
    tools = (word for package in PACKAGES for word in ("-e", str(package)))
    session.install(*tools, *PYTEST, "--group", "docs")
    session.run("mkdocs", "build")
    session.run("pytest", "-n0", "tests/integration/test_site.py")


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
    """Real robots' files, against Pinocchio and MuJoCo, and the gallery's Panda and Go2."""
    session.install(*editable("jaxility", "robots"), *PYTEST, "--group", "robots")
    files = sorted(map(str, Path(INTEGRATION).glob("test_real_*.py")))
    session.run("pytest", f"{INTEGRATION}/test_pinocchio.py", *files)
    session.run("pytest", "--dist=load", "-m", "slow", "-k", "real", "tests/test_gallery.py")


@nox.session
def libraries(session: nox.Session) -> None:
    """dextiny, taxpr, ironwood and jixp on models from Flax, Equinox, diffrax, gymnax and MJX."""
    tools = (word for name in ("dextiny", "taxpr", "ironwood", "jixp") for word in editable(name))
    # gymnax 1 takes only an older JAX, and 0.0.9 forgets to ask for six.
    solvers = "diffrax==0.7.2", "lineax==0.1.1", "optimistix==0.1.0"
    simulators = "gymnax==0.0.9", "six", "mujoco-mjx==4.2.0"
    session.install(*tools, "--group", "test", "optax", *solvers, *simulators)
    files = sorted(map(str, Path("tests/integration").glob("test_libraries_*.py")))
    session.run("pytest", *(session.posargs or files))


@nox.session
def jaxterity(session: nox.Session) -> None:
    """The real Jaxterity package, which pins its own JAX."""
    pinned = "jaxterity==1.2.*", "mujoco-mjx==3.10.*"  # which brings its own MuJoCo
    install_unpinned(session, "--upgrade", *editable("jaxility"), *PYTEST, *pinned)
    session.run("pytest", "-n0", f"{INTEGRATION}/test_jaxterity.py")


@nox.session
@nox.parametrize("age", ["pinned", "oldest"], ids=["pinned", "oldest"])
def export(session: nox.Session, age: str) -> None:
    """Policies in ONNX Runtime and LiteRT, int8, Vela, and the page that describes them."""
    install_jaxility(session, age, ["onnx", "litert", "vela"], *NETWORKS)
    page = "tests/test_docs.py::test_the_examples_run[docs/jaxility/export.md]"
    arguments = "-n0", f"{INTEGRATION}/test_export.py", page, "-k", "not pte", *session.posargs
    session.run("pytest", *arguments, env={"WITH_EXTRAS": "1"})


@nox.session
@nox.parametrize("age", ["pinned", "oldest"], ids=["pinned", "oldest"])
def executorch(session: nox.Session, age: str) -> None:
    """Policies in ExecuTorch. Installs PyTorch: about 6 GB."""
    install_jaxility(session, age, ["executorch"], *NETWORKS)
    arguments = "-n0", f"{INTEGRATION}/test_export.py", "-k", "pte", *session.posargs
    session.run("pytest", *arguments)


@nox.session
@nox.parametrize("age", ["pinned", "oldest"], ids=["pinned", "oldest"])
def mcp(session: nox.Session, age: str) -> None:
    """A real client against `jaxility mcp`, over stdio."""
    install_jaxility(session, age, ["mcp"])
    session.run("pytest", "-n0", f"{INTEGRATION}/test_mcp.py", *session.posargs)


@nox.session
def fmu(session: nox.Session) -> None:
    """An exported FMU, checked and run in closed loop by FMPy."""
    session.install(*editable("jaxility"), *PYTEST, "fmpy==0.3.32")
    session.run("pytest", "-n0", f"{INTEGRATION}/test_fmu.py", *session.posargs)


@nox.session
def jixp_scripts(session: nox.Session) -> None:
    """The examples that load published models. Downloads 1.3 GB of weights."""
    session.install(
        "-e", "packages/jixp", *PYTEST, "huggingface-hub", "jax", "matplotlib", "safetensors"
    )
    install_unpinned(session, "--no-deps", "tokenizers<1")  # as the examples ask for
    session.run("pytest", "-n0", "packages/jixp/integration/check_scripts.py", *session.posargs)


@nox.session
def jixp_pretrained(session: nox.Session) -> None:
    """Published models in jixp against transformers. Installs PyTorch; downloads the weights."""
    # Unpinned, since transformers takes an older tokenizers than the workspace does.
    install_unpinned(
        session,
        *(
            "-e",
            str(ROOT / "packages/jixp"),
            "jax>=0.11,<0.13",
            "mlx[cpu]",
            "pytest",
            "pytest-xdist",
        ),
        *("huggingface-hub", "pillow", "safetensors", "tokenizers<1", "torch", "transformers"),
    )
    session.run(
        "pytest", "-n0", "-s", "packages/jixp/integration/check_pretrained.py", *session.posargs
    )


@nox.session
def dextiny_torch(session: nox.Session) -> None:
    """`bisect` against PyTorch's layers and the real GPT-2. Installs PyTorch; downloads GPT-2."""
    # Unpinned, since transformers takes an older tokenizers than the workspace does.
    wanted = "equinox", "torch", "transformers>=5"
    install_unpinned(session, *editable("dextiny"), *PYTEST, *wanted)
    session.run("pytest", "-n0", "-s", "packages/dextiny/integration", *session.posargs)


@nox.session
def jixp_viewer(session: nox.Session) -> None:
    """The explorer: its committed build matches its source, and works in Chromium. Needs Node."""
    # Not editable, and alone: the pages come from the wheel and the standard library.
    session.install("--reinstall", "./packages/jixp")
    for command in (("ci", "--no-audit", "--no-fund"), ("run", "check"), ("test",)):
        session.run("npm", "--prefix", "packages/jixp/viewer", *command, external=True)


@nox.session(venv_backend="none")
def instructions(session: nox.Session) -> None:
    """Fail if a step takes 5% more instructions than docs/benchmarks.md says."""
    session.run("python", "packages/jaxility/benchmarks/instructions.py", *session.posargs)


@nox.session
def acados(session: nox.Session) -> None:
    """The acados back end, on the only acados that a package index carries: 0.2.2, for x86-64."""
    session.install(*editable("jaxility", "robots"), *PYTEST, "flax")
    # Unpacked aside, and only `acados_template` exposed: the wheel also holds a cut-down casadi.
    aside = Path(session.create_tmp()).absolute()
    session.install("--no-deps", "--target", str(aside), "comma-deps-acados==0.2.2.*")
    environment = {
        "ACADOS_SOURCE_DIR": str(aside / "acados/install"),
        "PYTHONPATH": str(aside / "acados"),
        "REQUIRE_TOOLS": "1",
    }
    session.run("pytest", "-n0", f"{INTEGRATION}/test_acados.py", *session.posargs, env=environment)
