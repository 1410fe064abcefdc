import asyncio

from tests.docs.pages import manual_page


def test_the_manuals_examples_run(controller, monkeypatch, capsys):
    monkeypatch.setenv("WARMFLEET_URL", controller.url)
    monkeypatch.setenv("WARMFLEET_TOKEN", controller.token)
    names = {}
    for example in manual_page("reference/client.md").examples("python"):
        exec(example, names)
    assert asyncio.run(names["show"](names["job"].id)).result == 42
    assert capsys.readouterr().out == "SUCCEEDED 42 hello\n\nhello\n"


def test_the_example_of_a_removed_fleet_runs(controller, monkeypatch, capsys):
    monkeypatch.setenv("WARMFLEET_URL", controller.url)
    monkeypatch.setenv("WARMFLEET_TOKEN", controller.token)
    (example,) = manual_page("how-to/read-a-removed-fleet.md").examples("python")
    exec(example, {})
    assert capsys.readouterr().out.startswith("REMOVED The pool 'nightly' was taken down.\ninstalling\n")
