"""The site that `nox -s docs` has just built."""

import dataclasses
import html
import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SITE = ROOT / "build/site"
FILES = set(SITE.rglob("*.html")) - {SITE / "404.html"}  # whose addresses start at a server's root
PAGES = {str(file.relative_to(SITE)): file.read_text("utf-8") for file in FILES}
TOOLS = "jaxility", "dextiny", "taxpr", "ironwood", "jixp"


def words(markup):
    return set(re.findall(r"\w+", html.unescape(re.sub(r"<[^>]*>", " ", markup))))


def members(value):
    """Those that we wrote, wherever the class inherits them from."""
    ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith(TOOLS)]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("tool", TOOLS)
def test_the_reference_has_every_public_name_with_its_docstring(tool):
    module = importlib.import_module(tool)
    parts = re.split(rf'<h3 id="{tool}\.([\w.]+)"', PAGES[f"docs/{tool}/reference.html"])[1:]
    shown = {name: words(part) for name, part in zip(parts[::2], parts[1::2], strict=True)}
    for name in module.__all__:
        if not inspect.ismodule(value := getattr(module, name)):
            bases = [name, *(base.__name__ for base in getattr(value, "__mro__", ()))]
            assert members(value) <= {word for base in bases for word in shown.get(base, ())}, name
            assert set(re.findall(r"\w+", value.__doc__.splitlines()[0])) <= shown[name], name


def test_the_reference_has_each_name_that_a_page_takes_from_a_subpackage():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/jaxility/*.md"))
    used = set(re.findall(r"\bjaxility\.([a-z]+\.[a-z_]+)\(", manual))
    for package, names in re.findall(r"from jaxility\.(\w+) import (.*)", manual):
        used |= {f"{package}.{name}" for name in names.split(", ")}
    shown = re.findall(r'<h\d id="jaxility\.([\w.]+)"', PAGES["docs/jaxility/reference.html"])
    assert "policy.export" in used
    assert used <= set(shown)


def test_a_page_loads_only_files_of_the_site():
    for name, page in PAGES.items():
        for address in re.findall(r'<(?:link [^>]*href|\w+ [^>]*src)="([^"]*)"', page):
            assert (SITE / name).parent.joinpath(address).is_file(), f"{name} loads {address}"
    for sheet in SITE.rglob("*.css"):
        assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", sheet.read_text("utf-8"))


def test_every_equation_is_mathml():
    solver = PAGES["docs/jaxility/solver.html"]
    source = (ROOT / "docs/jaxility/solver.md").read_text("utf-8")
    assert solver.count('display="block"') == source.count("```math") > 0
    for name, page in PAGES.items():
        assert page.count('class="arithmatex"') == page.count("<math "), name
        assert not re.search(r"<m[io]>\\\w", page), f"{name} has a command that is not known"
