"""What `requirements` may be, and how what cannot work is refused before anything starts."""

import pytest

from warmfleet.client.uploads.requirements_files import read_requirements_file
from warmfleet.model.errors import SpecError
from warmfleet.model.records import ResolutionRecord
from warmfleet.policy.resolutions import is_fresh, question_of
from warmfleet.spec import load_spec

DAY = 24 * 3600


def spec(requirements=("pandas",), **fields):
    return load_spec({"run": "true", "requirements": list(requirements), **fields})


def test_order_comments_and_repeats_do_not_matter():
    assert spec(["b>=1  # why", "-f wheels", "a", "a"]).requirements.lines == ("-f wheels", "a", "b>=1")
    assert spec([]).requirements is None


@pytest.mark.parametrize(
    "requirements", [["a[x]>=1; python_version<'4'", "git+https://host/r@v1"], "a/requirements.txt"]
)
def test_a_loaded_spec_keeps_its_requirements_through_overrides(requirements):
    loaded = load_spec({"pool": {}, "requirements": requirements, "requirements_max_age": "1h"}, folder="/dags")
    again = load_spec(loaded, envs={"A": "1"})
    assert (again.requirements, again.requirements_max_age) == (loaded.requirements, 3600)


@pytest.mark.parametrize(
    ("requirements", "problem"),
    [
        ("pandas", "write a list of one"),
        ({"pandas": "2"}, "a list of packages"),
        (["pandas=2"], "is not a requirement"),
        (["pandas pyarrow"], "is not a requirement"),
        (["-e ."], "Install it in `setup`"),
        (["lib @ file:///home/me/lib"], "Install it in `setup`"),
        (["-r more.txt"], "Give the path of a file"),
        (["--target /tmp"], "does not take"),
    ],
)
def test_a_spec_is_refused_with_the_fix(requirements, problem):
    with pytest.raises(SpecError, match=f"requirements.*{problem}"):
        load_spec({"run": "true", "requirements": requirements})


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("requirements.txt", "-r requirements.txt", "includes itself"),
        ("requirements.txt", "-r absent.txt", "absent.txt: cannot be read"),
        ("requirements.txt", "pandas\n-e .", "the line '-e .'"),
        ("requirements.txt", "#" * 3_000_000, "larger than 2 MiB"),
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "[tool.poetry.dependencies]", "does not list `dependencies`"),
        ("pyproject.toml", "[project]\n[tool.uv.sources]\nlib = {path = '../lib'}", "takes lib from this machine"),
        ("uv.lock", "version = 1", "beside its pyproject.toml"),
        ("poetry.lock", "[[package]]", "another tool's lock"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_is_refused_with_the_fix(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    with pytest.raises(SpecError, match=problem):
        read_requirements_file(tmp_path / name)


def test_included_files_and_continued_lines_are_read(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/base.txt").write_text("a==1 \\\n    --hash=sha256:00\n    # via b\n-c limits.txt")
    (tmp_path / "more/limits.txt").write_text("c<2")
    (tmp_path / "requirements.txt").write_text("\ufeff-rmore/base.txt\nb")
    found = read_requirements_file(tmp_path / "requirements.txt")
    assert (found.lines, found.constraints) == (("a==1 --hash=sha256:00", "b"), ("c<2",))


def test_only_what_decides_the_packages_makes_a_new_question():
    def ask(*requirements, code="v1", **fields):
        return question_of(spec(requirements, **fields), (code,))

    assert ask("a") == ask("a", code="v2", envs={"DAY": "2"}, secrets={"UV_INDEX_OURS_PASSWORD": "x"}, setup="true")
    assert ask("a") != ask("a", envs={"PIP_INDEX_URL": "https://other/"})
    assert ask("a==${V}", envs={"V": "1"}) != ask("a==${V}", envs={"V": "2"})
    for elsewhere in ("-f /wheels", "-f https://host/wheels", "a @ https://host/a-1-py3-none-any.whl"):
        assert ask(elsewhere) == ask(elsewhere, code="v2")
    for in_workdir in ("-f wheels", "--find-links=./wheels", "dist/a-1-py3-none-any.whl", "a-1.tar.gz", "a @ ./a.zip"):
        assert ask(in_workdir) != ask(in_workdir, code="v2")


def test_a_resolution_is_fresh_for_a_week_unless_the_spec_says_otherwise():
    resolution = ResolutionRecord(id="r", question="q", created_at=0, resolved_at=0)
    assert [is_fresh(resolution, spec(), days * DAY) for days in (6.9, 7.1)] == [True, False]
    assert [is_fresh(resolution, spec(requirements_max_age="30d"), days * DAY) for days in (29, 31)] == [True, False]
