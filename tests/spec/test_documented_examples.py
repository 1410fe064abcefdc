import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "spec.md").read_text(encoding="utf-8")


def test_the_examples_load(load):
    examples = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    assert [load(text, require_secrets=False).kind for text in examples] == ["pool", "service", "service"]


def test_the_example_of_an_error_is_what_a_user_sees(refusal):
    assert refusal("pool:\n  wokers: 2").replace("spec.yaml", "pool.yaml") in PAGE
