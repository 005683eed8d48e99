"""Each package as last committed: built, installed alone outside the checkout, and used."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))


def run(*command, cwd):
    outer = ("VIRTUAL_ENV", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in outer}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """With every sdist in dist/, and the wheel that was built from it."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder, cwd=folder)
    run("uv", "build", "--all-packages", cwd=folder)
    return folder


def wheel(clone, package):
    (found,) = clone.glob(f"dist/{package.replace('-', '_')}-*.whl")
    return found


@pytest.mark.parametrize("package", PACKAGES)
def test_a_wheel_holds_all_of_its_source_and_the_licence(clone, package):
    source = run("git", "ls-files", cwd=clone / "packages" / package / "src").splitlines()
    with zipfile.ZipFile(wheel(clone, package)) as archive:
        names = archive.namelist()
        (licence,) = (archive.read(name) for name in names if name.endswith("LICENSE.md"))
    assert sorted(name for name in names if ".dist-info/" not in name) == sorted(source)
    assert f"{package.replace('-', '_')}/py.typed" in names
    assert licence == (ROOT / "LICENSE.md").read_bytes()


def do_the_main_job(package, programs, folder):
    if package == "jixp":  # which has no JAX here
        (folder / "net.jixp").write_text("(define net (mlp 2 [8] 1))")
        run(programs / "jixp", "compile", "net.jixp", "--viz", cwd=folder)
        assert "def init_net(key)" in (folder / "net.py").read_text("utf-8")
        assert "<script" in (folder / "net.html").read_text("utf-8")
        return
    readme = (ROOT / "packages" / package / "README.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    run(programs / "python", "-c", example, cwd=folder)
    if package == "jaxility":
        run(programs / "jaxility", "verify", "build/pendulum", cwd=folder)


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("package", PACKAGES)
def test_it_works_alone_from_wheels_and_from_git(clone, package, installer, tmp_path):
    programs, ours = tmp_path / "env/bin", sorted({package, "jaxpr-core"})
    ours = [package] if package == "jixp" else ours
    seed = ["--seed"] if installer == "pip" else []
    run("uv", "venv", *seed, "--python", sys.executable, "env", cwd=tmp_path)

    def pip(verb, *arguments):
        if installer == "uv":
            return run("uv", "pip", verb, "--python", programs / "python", *arguments, cwd=tmp_path)
        options = {"install": ["--no-compile"], "uninstall": ["--yes"]}.get(verb, [])
        return run(programs / "pip", verb, *options, *arguments, cwd=tmp_path)

    # From git, uv finds jaxpr-core through the workspace, and pip must be told.
    named = ours if installer == "pip" else [package]
    urls = [f"{name} @ git+{clone.as_uri()}#subdirectory=packages/{name}" for name in named]
    for origin, sources in (("wheels", [wheel(clone, name) for name in ours]), ("git", urls)):
        pip("install", *sources)
        installed = re.findall(r"^([\w-]+) @ ", pip("freeze"), re.MULTILINE)
        assert sorted(name.replace("_", "-") for name in installed) == ours
        (tmp_path / origin).mkdir()
        do_the_main_job(package, programs, tmp_path / origin)
        pip("uninstall", *ours)
