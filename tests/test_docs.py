"""Every Python block of every page runs, in order, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("packages/*/*.md"), *ROOT.glob("docs/**/*.md")])
NEED_EXTRAS = {"docs/jaxility/export.md": "export"}  # and the nox session that has them
SLOW = {
    "docs/jaxility/estimation.md",
    "docs/jaxility/guide.md",
    "docs/jaxility/hierarchy.md",
    "docs/jaxility/in-jax.md",
    "docs/jaxility/learned.md",
    "docs/jaxility/legged.md",
    "docs/jaxility/manifest.md",
    "docs/jaxility/policies.md",
    "docs/jaxility/robots.md",
    "docs/jaxility/costs.md",
    "docs/jaxility/integrators.md",
    "docs/jaxility/problems.md",
    "docs/jixp/composing.md",
    "docs/taxpr/guide.md",
    "docs/dextiny/guide.md",
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def marked(page):
    return pytest.param(page, marks=[pytest.mark.slow] * (name(page) in SLOW))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)], ids=name)
def test_the_examples_run(page, tmp_path):
    if name(page) in NEED_EXTRAS and not os.environ.get("WITH_EXTRAS"):
        pytest.skip(f"`nox -s {NEED_EXTRAS[name(page)]}` runs this page")
    (tmp_path / "page.py").write_text("\n".join(examples(page)), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
