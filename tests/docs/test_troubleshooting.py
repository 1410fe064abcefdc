"""The troubleshooting page quotes messages as the product words them, so that a user's search finds them."""

import ast
import re

from tests.docs.pages import ROOT, manual_page

# Messages are put together from sentences, clauses and values, so the fixed wording lies between these.
SEPARATORS = re.compile(r"\.\.\.|[.:,] |\.$|(?:pool )?'\w+'|\d+|\n| / | and |The setup")


def test_the_quoted_messages_are_in_the_source():
    strings = "\n".join(
        node.value
        for path in (ROOT / "provider").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    quoted = "".join(manual_page("how-to/troubleshoot.md").examples("text"))
    phrases = [phrase.strip(" .") for phrase in SEPARATORS.split(quoted) if len(phrase.split()) >= 4]

    assert phrases
    assert [phrase for phrase in phrases if phrase not in strings] == []
