"""Every link in the project's Markdown resolves, and so does every mention of a page in its other files."""

import re
import subprocess
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import DOCS, ROOT, Page


@pytest.fixture(scope="module")
def project_files():
    """The files that a clone would have once everything is committed. A link to an ignored file is broken there."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return {path for name in names if (path := (ROOT / name).resolve()).is_file()}


def relative_links(path):
    """Yield each link of a page that names no other site, with the file and the anchor that it points to."""
    for link in Page(path).links():
        url = urlsplit(link)
        if not (url.scheme or url.netloc):
            yield link, (path.parent / unquote(url.path)).resolve() if url.path else path, unquote(url.fragment)


def broken_links(files):
    anchors = {path: Page(path).anchors() for path in files if path.suffix == ".md"}
    targets = {*files, *(folder for path in files for folder in path.parents)}
    return [
        (path, link)
        for path in sorted(anchors)
        for link, target, anchor in relative_links(path)
        if target not in targets or (anchor and anchor not in anchors.get(target, ()))
    ]


def missing_pages(root, files):
    """Return each mention of a path under `docs/` that is not a page, with the file that mentions it."""
    return [
        (path, name)
        for path in sorted(files)
        for name in re.findall(r"\bdocs/[\w/-]+\.md\b", path.read_text(encoding="utf-8", errors="replace"))
        if root / name not in files
    ]


def pages_missing_from(index):
    linked = {target for _, target, _ in relative_links(index)}
    return set(index.parent.rglob("*.md")) - linked - {index}


def test_every_relative_link_and_anchor_resolves(project_files):
    assert {ROOT / "README.md", DOCS / "README.md"} <= project_files
    assert broken_links(project_files) == []


def test_every_page_that_a_file_mentions_exists(project_files):
    assert missing_pages(ROOT, project_files) == []


def test_the_index_links_to_every_page():
    assert pages_missing_from(DOCS / "README.md") == set()


GUIDE = """
# The `@task.warmfleet` guide, part 1
## Limits
## Limits
```sh
# A comment
```
"""


@pytest.fixture
def docs(tmp_path):
    """The folder of a small manual that has one guide."""
    folder = tmp_path / "docs"
    (folder / "how-to").mkdir(parents=True)
    (folder / "how-to/guide.md").write_text(GUIDE)
    return folder


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("markdown", "link"),
    [
        ("[page]({})", "how-to/gone.md"),
        ("[page]({})", "how-to/Guide.md"),
        ("[heading]({})", "how-to/guide.md#gone"),
        ("[heading]({})", "how-to/guide.md#limits-2"),
        ("[heading]({})", "how-to/guide.md#a-comment"),
        ("[heading]({})", "#limits"),
        ("![image]({})", "gone.png"),
        ("| a |\n| --- |\n| [page]({}) |", "gone.md"),
        ("[page][name]\n\n[name]: {}", "gone.md"),
    ],
)
def test_a_broken_link_is_reported(docs, markdown, link):
    (docs / "README.md").write_text(markdown.format(link))
    assert broken_links(files_in(docs)) == [(docs / "README.md", link)]


@pytest.mark.parametrize(
    "markdown",
    [
        "[heading](how-to/guide.md#the-taskwarmfleet-guide-part-1)",
        "[heading](how-to/guide.md#limits-1)",
        "[folder](how-to)",
        "[site](https://example.com/gone.md)",
        "`[code](gone.md)`",
    ],
)
def test_a_sound_link_is_not_reported(docs, markdown):
    (docs / "README.md").write_text(markdown)
    assert broken_links(files_in(docs)) == []


def test_a_mention_of_a_missing_page_is_reported(docs):
    present, gone = f"{docs.name}/how-to/guide.md", f"{docs.name}/guide.md"
    source = docs.parent / "module.py"
    source.write_text(f'"""See `{present}` and {gone}."""')
    assert missing_pages(docs.parent, files_in(docs.parent)) == [(source, gone)]


def test_a_page_that_the_index_leaves_out_is_reported(docs):
    (docs / "README.md").write_text("[guide](how-to/guide.md)")
    (docs / "how-to/other.md").touch()
    assert pages_missing_from(docs / "README.md") == {docs / "how-to/other.md"}
