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
