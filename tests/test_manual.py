"""The manual's links work, and each page's examples run in order on four simulated devices."""

import os
import re
import sys

import pytest

from support import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = sorted((REPOSITORY / "docs").rglob("*.md"))
OTHER_PAGES = [
    page
    for pattern in ("*.md", "core/README.md", "plugins/*/README.md", "examples/*/README.md")
    for page in REPOSITORY.glob(pattern)
]
EXAMPLE = re.compile(r"^(<!-- not run: [^\n]*\n)?```(\w*)\n(.*?)^```$", re.M | re.S)
INTERPRETERS = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}


def name(page):
    return page.relative_to(REPOSITORY).as_posix()


def examples(page):
    found = EXAMPLE.findall(page.read_text())
    return [
        [*INTERPRETERS[language], code]
        for excuse, language, code in found
        if language in INTERPRETERS and not excuse
    ]


@pytest.mark.parametrize("page", [page for page in [README, *PAGES] if examples(page)], ids=name)
def test_examples_run(sim, page):
    sim.environ["PATH"] += os.pathsep + os.defpath
    for command in examples(page):
        done = sim.execute(command)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, *OTHER_PAGES]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = README.read_text()
    assert [name(page) for page in PAGES if f"({name(page)})" not in readme] == []
