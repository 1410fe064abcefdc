import pytest

from tests.docs.pages import manual_page

# How the controller's settings and Kubernetes' own objects begin.
NOT_SPECS = ("kubernetes:", "apiVersion:")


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
    specs = [text for text in manual_page(page).examples("yaml") if not text.startswith(NOT_SPECS)]
    assert [load(text, require_secrets=False).kind for text in specs] == kinds


def test_the_example_of_an_error_is_what_a_user_sees(refusal):
    assert refusal("pool:\n  wokers: 2").replace("spec.yaml", "pool.yaml") in manual_page("reference/spec.md").text
