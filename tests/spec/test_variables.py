import pytest

from warmfleet.client.uploads.uploader import Uploader
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Bucket
from warmfleet.spec import load_spec


@pytest.mark.parametrize(
    "typed", ["NO", "on", "True", "010", "1.10", "1e3", "0x1F", "1_000", "12:30", "2026-01-02", ".inf", "=", "$HOME"]
)
def test_values_arrive_as_typed(load, typed):
    spec = load(f"envs:\n  A: {typed}\n  NO: 'null'\nsecrets:\n  B: {typed}")
    assert (spec.envs, spec.secrets) == ({"A": typed, "NO": "null"}, {"B": typed})


def test_the_caller_adds_and_replaces_values(load):
    spec = load("envs: {A: a, B: b, C: , D: d}", envs={"B": 2, "C": "", "D": None, "E": True})
    assert spec.envs == {"A": "a", "B": "2", "C": "", "D": "d", "E": "True"}


def test_a_name_that_anyone_calls_a_secret_is_one(load):
    spec = load("envs: {A: }\nsecrets: {B: }", secrets={"A": "a"}, envs={"B": "b"})
    assert (spec.envs, spec.secrets) == ({}, {"A": "a", "B": "b"})


def test_a_missing_env_is_refused_even_when_validating(refusal):
    message = refusal("envs:\n  A:\n  B: null", require_secrets=False)
    assert message.startswith("spec.yaml, line 2: envs.A: has no value")
    assert "--env A=" in message
    assert "Also without a value: B" in message


def test_a_missing_secret_is_refused_unless_validating(load, refusal):
    text = "secrets: {TOKEN: }\nservice: {ports: 80, load_balancer: {auth_token: $TOKEN}}"
    assert "--secret TOKEN=" in refusal(text)
    assert load(text, require_secrets=False).warnings[0].startswith("secrets.TOKEN: has no value yet")


def test_bad_variables_from_the_caller(refusal):
    assert refusal({}, envs={"A B": "c"}).startswith("the caller's envs: envs.A ...: is not a variable's name")
    assert refusal({}, secrets={"A": "\0"}).startswith("the caller's secrets: secrets.A: holds a NUL")
    assert refusal({}, envs=["A=b"]).startswith("the caller's envs: must be a dict")


def test_filling_in_reaches_four_sections_and_no_other(load):
    spec = load(
        """
envs: {A: old, N: 3}
name: $A
run: echo $A
config: {a: $A}
workdir: ${A}dir
file_mounts: {/$A: "s3://$A/$AB/${UNKNOWN}"}
volumes: {/v: $A}
service: {ports: 80, replicas: $N}
""",
        envs={"A": "new"},
        overrides={"service": {"readiness_probe": "/$A"}},
    )
    assert (spec.name, spec.run, spec.config) == ("$A", "echo $A", {"a": "$A"})
    assert spec.workdir.path == "newdir"
    assert spec.file_mounts == {"/new": Bucket(storage="s3://new/$AB/${UNKNOWN}")}
    assert spec.volumes == {"/v": "new"}
    assert (spec.service.min_replicas, spec.service.readiness_probe.path) == (3, "/new")


@pytest.mark.parametrize("value", ['a", "b": "c', "a\nb: c", "\\1\\g<0>", "$B", "007"])
def test_a_value_stays_text(load, value):
    assert load("volumes: {v: $A}", envs={"A": value, "B": "b"}).volumes == {"v": value}


def test_two_destinations_that_become_one(refusal):
    assert "line 4: file_mounts.$A: duplicate key" in refusal("envs: {A: a}\nfile_mounts:\n  a: x\n  $A: y")


def test_the_environment_of_the_process_is_never_read(monkeypatch):
    monkeypatch.setenv("PLACE", "here")
    assert load_spec({"workdir": "$PLACE", "envs": {"A": "a"}}).workdir.path == "$PLACE"


@pytest.mark.parametrize(
    "fields",
    [
        {"workdir": "$DATA"},
        {"file_mounts": {"$DATA": "."}},
        *(
            {"file_mounts": {"in": source}}
            for source in ["$DATA", "${DATA}/", "job://$DATA", "s3://$DATA/", "$DATA/no"]
        ),
    ],
)
def test_an_empty_variable_is_named_as_the_cause(fields):
    with pytest.raises(SpecError, match=r"variable DATA(, which)? is empty"):
        Uploader(send=None).prepare(load_spec({"envs": {"DATA": ""}, "run": "true", **fields}))
