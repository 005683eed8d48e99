"""Make a site of pages that are written for GitHub.

The site has the repository's layout, so one relative link serves both. A folder stands for its
README, and a source file gets a page that lists it. Equations become MathML, which needs no script.
"""

import html
import json
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from pymdownx.arithmatex import arithmatex_fenced_format
from pymdownx.slugs import slugify

ROOT = Path(__file__).resolve().parents[1]
PAGES = "*.md", "packages/*/README.md", "packages/*/CHANGELOG.md", "docs/**/*.md"
AS_THEY_ARE = {".md", ".css", ".gif", ".png", ".svg", ".webp"}
LINK = re.compile(r"(?:(?<=\]\()|(?<=src=\")|(?<=href=\"))(?!\w+:)[\w./-]+(?=[)#\"])")


def on_config(config: MkDocsConfig) -> None:
    math = {"name": "math", "class": "arithmatex"}
    fence = math | {"format": arithmatex_fenced_format(which="generic")}
    config.mdx_configs["pymdownx.superfences"] = {"custom_fences": [fence]}
    config.mdx_configs["toc"]["slugify"] = slugify(case="lower")  # as GitHub's


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {page for pattern in PAGES for page in ROOT.glob(pattern)}
    links = (page.parent / link for page in pages for link in LINK.findall(page.read_text("utf-8")))
    wanted = pages | {_shown(link) for link in links} | {ROOT / css for css in config.extra_css}
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files(theme + [_file(path, config) for path in sorted(wanted) if path.is_file()])


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, **_: object) -> str:
    for name, options in config.extra["reference"].items():
        markdown = markdown.replace(
            f"::: {name}\n", f"::: {name}\n    options: {json.dumps(options)}\n"
        )
    folder = (ROOT / page.file.src_uri).parent

    def on_the_site(link: re.Match[str]) -> str:
        target = _shown(folder / link[0])
        if not target.is_file():
            return link[0]
        return str(target.relative_to(folder, walk_up=True)) + ".md" * _is_source(target)

    return LINK.sub(on_the_site, markdown) if page.file.generated_by is None else markdown


def on_page_content(content: str, **_: object) -> str:
    def as_mathml(found: re.Match[str]) -> str:
        display = "block" if found[2] == "[" else "inline"
        return found[1] + convert(html.unescape(found[3]), display=display)

    return re.sub(r'(class="arithmatex">)\\([(\[])(.*?)\\[)\]]', as_mathml, content, flags=re.S)


def _shown(path: Path) -> Path:
    return path.resolve() / "README.md" if path.is_dir() else path.resolve()


def _is_source(path: Path) -> bool:
    return path.suffix not in AS_THEY_ARE or path.stem == "LICENSE"  # which is plain text


def _file(path: Path, config: MkDocsConfig) -> File:
    name = path.relative_to(ROOT).as_posix()
    if not _is_source(path):
        return File(name, str(ROOT), config.site_dir, config.use_directory_urls)
    listing = f"# `{name}`\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
    return File.generated(config, f"{name}.md", content=listing)
