"""Read the links, anchors and examples of a Markdown page."""

import re
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text(encoding="utf-8")
        self._nodes = list(SyntaxTreeNode(MarkdownIt().enable("table").parse(self.text)).walk())

    def links(self):
        """Return the target of every link and image, as it is written."""
        return [node.attrs.get("href", node.attrs.get("src")) for node in self._of_type("link", "image")]

    def anchors(self):
        """Return the anchors that GitHub gives to the page's headings. It numbers those of a repeated heading."""
        slugs = Counter()
        for heading in self._of_type("heading"):
            title = "".join(node.content for node in heading.walk() if node.type in ("text", "code_inline"))
            slugs[re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")] += 1
        return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}

    def examples(self, language=None):
        """Return the content of every fenced block, or of those in one language."""
        return [node.content for node in self._of_type("fence") if language in (None, node.info)]

    def files(self):
        """Return the examples that are whole files, by the path that each gives in its first line."""
        matches = [re.match(r"# (\S+/\S+)\n(.*)", example, re.DOTALL) for example in self.examples()]
        return {match[1]: match[2] for match in matches if match}

    def code_words(self):
        """Return the words that the prose sets as code."""
        return {word for node in self._of_type("code_inline") for word in re.findall(r"\w+", node.content)}

    def _of_type(self, *types):
        return [node for node in self._nodes if node.type in types]


def manual_page(name):
    return Page(DOCS / name)


def manual_pages():
    return [Page(path) for path in sorted(DOCS.rglob("*.md"))]
