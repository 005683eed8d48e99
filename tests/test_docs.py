"""The blocks of each page run, in order and in one empty folder, and every link leads somewhere.

A block with a `title` is saved under that name, for a later one to use. Otherwise `python` goes on
from the page's earlier Python, `sh` runs in Bash, and `c` or `cpp` is a whole program, which is
linked to the build whose header it includes. With `REDRAW=1`, a page's pictures replace those in
the `pictures` folder beside it.
"""

import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image

from jaxility._commands import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("packages/*/*.md"), *ROOT.glob("docs/**/*.md")])
NEED_EXTRAS = {"docs/jaxility/export.md": "export"}  # and the nox session that has them
QUICK = r"packages/.*|docs/(ironwood/.*|jixp/(guide|reference)|jaxility/lowering)\.md"
COMPILERS = {"c": "cc -std=c99", "cpp": "c++ -std=c++17 $(pkg-config --cflags eigen3)"}
NOT_RUN = {
    r"^(uv )?pip install |^sudo apt-get ": "it installs; `nox -s packaging` tests the installing",
    r"\buv run (pytest|nox)\b": "it runs the tests",
    r"\bbenchmarks/\w+\.py": "it is a benchmark",
    r"^uv run (--group robots )?python examples/|/train\.py:": "each example has a test of its own",
    r"^uv run --with .* examples/": "it downloads a model; `nox -s jixp_scripts` runs those",
    r"^npm ": "it needs Node; .ci/jixp runs the explorer's scripts",
    r" --(ssh|serial) | BOARD=": "it needs a board",
    r" --coordinator ": "it needs a second machine",
    r" --priority ": "it needs the right to run in real time",
    r"ACADOS_SOURCE_DIR| --(backend|vs) acados": "it needs acados; `nox -s acados` tests that",
}
"""The commands that cannot run here, and why. What they name is checked all the same."""


class Block(NamedTuple):
    line: int
    language: str
    title: str
    text: str


def blocks(page):
    text = page.read_text("utf-8")
    found = re.finditer(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', text, re.DOTALL | re.MULTILINE)
    return [Block(text.count("\n", 0, m.start()), m[1], m[2] or "", m[3]) for m in found]


def commands(block):
    return re.sub(r"\s*\\\n\s*", " ", block.text).splitlines() if block.language == "sh" else []


def excuses(command):
    return [pattern for pattern in NOT_RUN if re.search(pattern, command)]


def shell(lines):
    """`uv run` stands for this environment."""
    text = "\n".join(line.removeprefix("uv run ") for line in lines)
    return f"__import__('subprocess').run(['bash', '-exo', 'pipefail', '-c', {text!r}], check=True)"


def as_python(block):
    if block.title:
        return f"__import__('pathlib').Path({block.title!r}).write_text({block.text!r}, 'utf-8')"
    if block.language == "python":
        return block.text
    if block.language in COMPILERS:
        robot, source = re.search(r'#include "(\w+)\.h', block.text)[1], f"block.{block.language}"
        flags = f"-Wall -Werror -I$build/include -L$build/lib -l{robot} -lm -Wl,-rpath,$build/lib"
        steps = [
            f"printf %s {shlex.quote(block.text)} > {source}",
            f"build=$PWD/$(dirname $(ls -t build/*/include/{robot}.h | head -1))/..",
            f"{COMPILERS[block.language]} {source} {flags} -o block",
            "./block",
        ]
        return shell(steps)
    runnable = [command for command in commands(block) if not excuses(command)]
    return shell(runnable) if runnable else ""


def script(page):
    """With each block at its own line, so that a traceback points into the page."""
    text = ""
    for block in blocks(page):
        text += "\n" * (block.line + 1 - text.count("\n")) + as_python(block)
    return text


def name(page):
    return str(page.relative_to(ROOT))


def marked(page):
    return pytest.param(page, marks=[] if re.fullmatch(QUICK, name(page)) else [pytest.mark.slow])


def has_code(page):
    return any(block.language in COMPILERS or as_python(block) for block in blocks(page))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if has_code(page)], ids=name)
def test_the_examples_run(page, tmp_path):
    if name(page) in NEED_EXTRAS and not os.environ.get("WITH_EXTRAS"):
        pytest.skip(f"`nox -s {NEED_EXTRAS[name(page)]}` runs this page")
    (tmp_path / "page.py").write_text(script(page), "utf-8")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    for picture in re.findall(r"\]\(pictures/(.*?)\)", page.read_text("utf-8")):
        with Image.open(tmp_path / picture) as drawn:
            if os.environ.get("REDRAW"):
                small = drawn.convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
                small.save(page.parent / "pictures" / picture, optimize=True)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_block_escapes(page):
    found = blocks(page)
    assert 2 * len(found) == len(re.findall(r"^\s*```", page.read_text("utf-8"), re.MULTILINE))
    for index, block in enumerate(found):
        where = f"line {block.line + 1}"
        if block.title:
            users = "".join(later.text for later in found[index + 1 :] if not later.title)
            assert Path(block.title).stem in users, where
        elif block.language == "text":
            programs = r"^(\$|jaxility|jixp|uv|pip|npm|python|cmake|make|cc|export) "
            assert not re.search(programs, block.text, re.MULTILINE), f"{where}: fence it as sh"
        else:  # jixp's own tests compile the Lisp
            assert block.language in {"python", "sh", "c", "cpp", "json", "lisp", "math"}, where
        if parse := {"toml": tomllib.loads, "json": json.loads}.get(block.language):
            parse(block.text)


def test_what_is_not_run_names_real_flags_files_and_sessions():
    everything = [command for page in PAGES for b in blocks(page) for command in commands(b)]
    assert {pattern for command in everything for pattern in excuses(command)} == set(NOT_RUN)
    sessions = re.findall(r"^def (\w+)\(session", (ROOT / "noxfile.py").read_text(), re.MULTILINE)
    for command in filter(excuses, everything):
        words = shlex.split(command.removeprefix("uv run "), comments=True)
        if words[0] == "jaxility":
            flags = {word[2:] for word in words if word.startswith("--")}
            assert flags <= set(inspect.signature(COMMANDS[words[1]]).parameters), command
        if words[:2] == ["nox", "-s"]:
            assert words[2] in sessions, command
        for file in re.findall(r"\b(?:packages|examples)/[\w./-]+", command):
            assert (ROOT / file).exists(), command


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_resolve(page):
    """As GitHub follows them. `nox -s docs` checks them on the site."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
