import pytest

from tests.docs.pages import manual_page


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("reference/spec.md", ["pool", "service", "job", "job", "job", "service"]),
        ("reference/kubernetes-backend.md", ["pool"]),
        ("how-to/run-any-task-on-a-pool.md", ["pool"]),
        ("how-to/share-a-pool.md", ["pool"]),
        ("how-to/release-a-service.md", ["service"]),
    ],
)
def test_the_examples_load(load, page, kinds):
    assert [load(text, require_secrets=False).kind for text in manual_page(page).examples("yaml")] == kinds


def test_the_example_of_an_error_is_what_a_user_sees(refusal):
    assert refusal("pool:\n  wokers: 2").replace("spec.yaml", "pool.yaml") in manual_page("reference/spec.md").text
