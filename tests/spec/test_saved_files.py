"""Files as editors, Windows and hurried people leave them."""

import re
from pathlib import Path

import pytest

from warmfleet.model.errors import SpecError
from warmfleet.model.requests import NewJob
from warmfleet.spec import load_spec

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be with a mark": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-le with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be with no mark": lambda text: text.encode("utf-32-be"),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n",
    "empty documents": lambda text: f"---\n---\n{text}---\n# nothing\n",
    "quoted numbers": lambda text: re.sub(r"(?m)^( {0,4}\w+): ([\d.]+)$", r'\1: "\2"', text),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_reads_like_the_clean_file(load, samples, save):
    text = (samples / "service.yaml").read_text(encoding="utf-8")
    assert save(text) not in (text, text.encode())

    saved = load(save(text))

    assert saved.model_dump(exclude={"text"}) == load(text).model_dump(exclude={"text"})
    assert saved.setup == 'pip install -r requirements.txt\necho "prêt"\n'
    assert 'API_KEY: "***"\nresources:' in saved.text


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("pool:\n\tworkers: 1", 2, "tab"),
        ("pool:\n  workers: 1\n\tmax_workers: 2", 3, "tab"),
        ("run: |\n\techo", 2, "tab"),
        ("name: a\nRun: b", 2, "letter case matters. Write `run`"),
        ("pool:\n  WORKERS: 1", 2, "letter case matters. Write `workers`"),
        ("name: a\nrun:b\nsetup: c", 2, "no space after the colon"),
        ("name: a\nrun:echo hello\nsetup: c", 2, "no space after the colon"),
        ("pool:\n  workers:2", 1, "a colon and a plain space"),
        ("pool: {workers:2}", 1, "Write `workers: value`"),
        ("pool:\n\xa0\xa0workers: 1", 2, "no-break space"),
        ("name: a\nrun:\xa0b\nsetup: c", 2, "no-break"),
        ("name:\xa0a\n\nrun: b", 1, "no-break"),
        ("pool:\n  min_workers:\xa01\n  # At most\n  max_workers: 2", 2, "no-break"),
        ("name:a\n\nrun: b", 1, "no space after the colon"),
        ("name: a\nrun: echo a: b", 2, "put in quotes"),
        ("name: 'a\nrun: b\n", 1, "never closed"),
        ('workdir: "C:\\Users\\me"', 1, "single quotes"),
        ("resources:\n  ports: [80\nrun: a", 2, "Close each bracket"),
        ("name: a\nrun: {{ params.command }}", 2, "put it in quotes"),
        ("resources:\n  infra: */us-east-1", 2, "quotes"),
        ("name: a\nrun: !!python/name:os.system", 2, "tag"),
        ("name: a\n<<<<<<< HEAD\nrun: b\n", 2, "merge conflict"),
        ("```yaml\nrun: b\n```", 1, "Markdown code fence"),
        (b"name: a\nrun: b\0", 2, "NUL byte"),
        ("name: a\nrun: \x1b[0m", 2, "U+001B"),
        ("name: a\nrun: echo é".encode("cp1252"), 2, "Save the file as UTF-8"),
    ],
)
def test_the_message_names_the_cause(refusal, content, line, cause):
    message = refusal(content)
    assert message.startswith(f"spec.yaml, line {line}: ")
    assert cause in message


@pytest.mark.parametrize(("content", "cause"), [("", "is empty"), ("# a\n---\n", "is empty"), ("- a", "not a list")])
def test_a_file_that_holds_no_map(refusal, content, cause):
    assert cause in refusal(content)


def test_a_relative_path_is_tried_in_the_folder_and_then_here(tmp_path, monkeypatch):
    (tmp_path / "dags").mkdir()
    for path in ("dags/both.yaml", "both.yaml", "here.yaml"):
        (tmp_path / path).write_text("workdir: .")
    monkeypatch.chdir(tmp_path)

    assert load_spec("both.yaml", folder="dags").workdir.spec_folder == str(tmp_path / "dags")
    assert load_spec("here.yaml", folder="dags").workdir.spec_folder == str(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "line 1: is not valid UTF-8 text"),
        (b"\0" * 64, "line 1: holds a NUL byte"),
        ("name: a\nrun: b".encode("utf-8-sig") + b"\xff", "line 2: is not valid UTF-8 text"),
        ("name: a\nrun: b".encode("utf-16-be")[:-1], "line 2: is not valid UTF-16-BE text"),
    ],
)
def test_a_file_that_is_not_text(refusal, content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize("sample", sorted(Path(__file__).with_name("samples").iterdir()), ids=lambda path: path.stem)
def test_a_no_break_space_anywhere_is_harmless_or_named(sample, tmp_path):
    text, file = sample.read_text(), tmp_path / "spec.yaml"

    def read(text):
        file.write_text(text)
        spec = load_spec(file)
        return spec.model_dump(exclude={"text"}), " ".join(spec.warnings)

    clean = read(text)
    for found in re.finditer(r"(?<! ) | (?! )|(?=\n)", text):
        line = text.count("\n", 0, found.start()) + 1
        try:
            outcome = read(f"{text[: found.start()]}\xa0{text[found.end() :]}")
        except SpecError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert f"line {line}: has a no-break" in outcome
        else:
            assert outcome == clean or "no-break" in outcome[1], line


def test_a_no_break_space_that_is_meant_is_left_alone(tmp_path):
    (tmp_path / "spec.yaml").write_text("envs: {PRICE: 5\xa0€}\nrun: echo '5\xa0€'\n")
    assert load_spec(tmp_path / "spec.yaml").warnings == ()
    (tmp_path / "spec.yaml").write_text("envs: {PRICE: 5\xa0€}\nrnu: echo\n")
    with pytest.raises(SpecError, match="Did you mean `run`"):
        load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    "name", ["👩\u200d💻 tools", "🏳️\u200d🌈", "می\u200cشود", "🏴\U000e0067\U000e0062\U000e007f", "🫨"]
)
def test_joined_symbols_are_printable(name):
    spec = load_spec({"name": name, "run": "true", "file_mounts": {name: "."}})
    assert NewJob(spec=spec, name=name, key=name).name == spec.name == name


@pytest.mark.parametrize("name", ["a\u200db", "\u200d", "👩\u200d", "é\u202eé", "a\U000e0067"])
def test_an_invisible_character_is_not_printable(name):
    with pytest.raises(SpecError, match="printable"):
        load_spec({"name": name, "run": "true"})
