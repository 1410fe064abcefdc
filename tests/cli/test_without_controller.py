import argparse
import shlex
import subprocess
import sys

import pytest

from tests.client.samples import fleet, replica
from tests.docs.pages import manual_page, manual_pages
from warmfleet.cli import terminal
from warmfleet.cli.parser import build_parser
from warmfleet.cli.status import print_fleets
from warmfleet.cli.tables import print_facts, print_table
from warmfleet.cli.wording import duration
from warmfleet.home import Home

SERVICE = """
envs: {MODEL: null}
secrets: {KEY: null}
run: serve
service: {ports: 8080, replicas: 2, readiness_probe: {path: /$MODEL, headers: {Authorization: $KEY}}}
"""


def commands(parser, words=()):
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield words, parser
    for name, inner in groups[0].choices.items() if groups else ():
        yield from commands(inner, (*words, name))


def test_help_loads_no_library():
    script = "import sys; from warmfleet.cli import main; main(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "usage:" in loaded
    assert not loaded & {"airflow", "argcomplete", "pydantic", "rich", "yaml", "warmfleet.client"}


def test_every_command_has_help_and_json_and_is_in_the_manual(run):
    manual = manual_page("reference/cli.md").text
    for words, _ in commands(build_parser()):
        prints_its_own_data = words != ("controller", "run") and words[-1] != "exec"
        assert ("--json" in run(*words, "--help").out) == prints_its_own_data
        assert " ".join(words) in manual


def test_the_manuals_examples_parse():
    manual = "\n".join(page.text for page in manual_pages())
    examples = [shlex.split(line, comments=True) for line in manual.splitlines() if line.startswith("warmfleet ")]
    assert examples
    for words in examples:
        assert build_parser().parse_args(words[1:]).handler


def test_validate_reads_a_spec_and_shows_no_secret(run, spec_file, monkeypatch):
    monkeypatch.setenv("KEY", "marker-7f3a")
    outcome = run("validate", spec_file(SERVICE), "--env", "MODEL=a=b", "--secret", "KEY", "--json")
    assert outcome.json.items() >= {"kind": "service", "min_replicas": 2, "port": 8080, "probe_path": "/a=b"}.items()
    assert outcome.json["spec"]["run"] == "serve"
    assert "marker" not in outcome.out + outcome.err
    assert "is a valid service spec" in run("validate", spec_file(SERVICE), "--env", "MODEL=m").out
    assert not Home.locate().path.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("serve", "warmfleet serve --help"),
        ("validate missing.yaml", "missing.yaml"),
        ("validate spec.yaml", "MODEL"),
        ("validate spec.yaml --secret marker", "NAME=VALUE"),
        ("validate spec.yaml --secrt KEY=marker", "--secrt"),
        ("pool apply spec.yaml --env MODEL=m --secret KEY=marker", "service"),
        ("pool apply --workers 2", "--pool NAME"),
        ("pool apply --pool etl --workers -1", "at least 0"),
        ("pool apply --pool etl --workers 1 --cpus 2", "spec file"),
        ("pool down", "--all"),
        ("pool down etl --all", "--all"),
        ("serve update api spec.yaml --no-promote --mode rolling", "--no-promote"),
        ("serve status --endpoint", "name of one"),
        ("jobs launch missing.yaml", "missing.yaml"),
        ("jobs launch true --timeout nan", "seconds"),
        ("jobs cancel", "--all"),
        ("jobs queue --status done", "SUCCEEDED"),
    ],
)
def test_bad_input_exits_2_names_the_cause_and_starts_nothing(run, spec_file, monkeypatch, line, message):
    monkeypatch.chdir(spec_file(SERVICE).parent)
    outcome = run(*line.split(), status=2)
    assert message in outcome.err
    assert "marker" not in outcome.err
    assert not outcome.out
    assert not Home.locate().path.exists()


def test_a_fault_of_our_own_shows_no_traceback(run, spec_file, monkeypatch):
    monkeypatch.delenv("WARMFLEET_DEBUG")
    monkeypatch.setattr("warmfleet.cli.specs.describe", None)
    assert "WARMFLEET_DEBUG=1" in run("validate", spec_file("run: echo"), status=1).err


def test_replicas_are_cut_at_ten_unless_all_are_asked_for(capsys):
    pool = fleet(kind="pool", name="[red]etl", replicas=[replica(number, used_by=(7, 8)) for number in range(1, 13)])
    print_fleets([pool], "pool", False, 0)
    short = capsys.readouterr().out
    print_fleets([pool], "pool", True, 0)
    full = capsys.readouterr().out
    assert (short.count("[red]etl"), short.count("7,8"), full.count("7,8")) == (11, 10, 12)
    assert "2 more; --all" in short
    assert ("POLICY" in short, "POLICY" in full) == (False, True)


@pytest.mark.parametrize("variables", [{}, {"COLUMNS": "20"}, {"TERM": "dumb"}, {"FORCE_COLOR": "1"}])
def test_a_piped_table_has_one_whole_line_for_each_row_and_reads_no_markup(capsys, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    long = " ".join(["word"] * 500)
    print_table([{"NAME": "[/b] :fire:", "REASON": long}, {"NAME": "日本", "REASON": "two\nlines\x1b[2J"}])
    print_facts({"[red]id": None, "ports": (1, 2)})
    assert capsys.readouterr().out.splitlines() == [
        "NAME         REASON",
        f"[/b] :fire:  {long}",
        "日本         two lines",
        "[red]id: -",
        "ports:   1,2",
    ]


def test_a_log_cannot_steer_the_terminal():
    assert (
        terminal.as_text("\x1b[31mred\x1b[0m\x1b[2J\t10%\r\n\x1b]0;title\x07\x9b")
        == "red\t10%\r\n\\x1b]0;title\\x07\\x9b"
    )


def test_durations_show_their_two_largest_units():
    assert [duration(0, end) for end in (-1, 59, 60, 3725, 90000)] == ["0s", "59s", "1m 0s", "1h 2m", "1d 1h"]
