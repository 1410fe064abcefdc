import pytest

from warmfleet.spec import load_spec
from warmfleet.spec.limits import MAX_ALTERNATIVES, MAX_DEPTH, MAX_FILE_BYTES, MAX_SECRETS, MAX_VARIABLE_BYTES

TOO_LARGE = "makes the spec larger than"


def test_file_size(load, refusal):
    text = "run: " + "a" * (MAX_FILE_BYTES - 5)
    assert len(load(text).run) == MAX_FILE_BYTES - 5
    assert "larger than 1 MiB" in refusal(text + "a")


def test_a_huge_file_is_not_read_whole(tmp_path, refusal):
    with open(tmp_path / "huge.yaml", "wb") as sparse:
        sparse.truncate(2**36)
    assert "larger than 1 MiB" in refusal(tmp_path / "huge.yaml")


def test_depth(load, refusal):
    def nested(depth):
        return "config: {a: " + "[" * (depth - 2) + "]" * (depth - 2) + "}"

    assert load_spec({"config": load(nested(MAX_DEPTH)).config}).config
    assert "levels deep" in refusal(nested(MAX_DEPTH + 1))
    assert "levels deep" in refusal(nested(400_000))


def test_depth_through_aliases(refusal):
    chain = "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH))
    assert "levels deep" in refusal("config:\n  a0: &a0 x\n" + chain)


def test_data_that_holds_itself(refusal):
    spec = {}
    spec["config"] = spec
    assert "levels deep" in refusal(spec)
    assert "no anchor of that name ends before it" in refusal("config: &a {b: *a}")


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_that_multiply(refusal, form):
    levels = "".join(f"  a{n + 1}: &a{n + 1} {form.format(', '.join([f'*a{n}'] * 9))}\n" for n in range(12))
    assert TOO_LARGE in refusal("config:\n  a0: &a0 {x: y}\n" + levels)


def test_long_text_that_multiplies(refusal):
    long = "a" * 100_000
    assert TOO_LARGE in refusal(f"config: {{a: &a {long}, b: [{'*a, ' * 50}]}}")
    assert TOO_LARGE in refusal({"config": {"a": [long] * 50}})
    assert TOO_LARGE in refusal({"envs": {"A": long}, "workdir": "$A" * 100_000})
    assert TOO_LARGE in refusal({"resources": {"labels": {"a": long}, "any_of": [{}] * 1000}})


def test_shared_lists_that_multiply(refusal):
    data = [0]
    for _ in range(40):
        data = [data, data]
    assert TOO_LARGE in refusal({"config": {"a": data}})


def test_labels_that_multiply(refusal):
    resources = {"labels": {f"a{n}": "" for n in range(101)}, "any_of": [{"labels": {"b": ""}}] * 1000}
    assert f"resources.labels: {TOO_LARGE}" in refusal({"resources": resources})


def test_alternatives(refusal):
    def grid(places):
        return {"resources": {"gpus": [f"G{n}" for n in range(100)], "any_of": [{}] * places}}

    assert len(load_spec(grid(10)).resources) == MAX_ALTERNATIVES
    assert "more than 1000 alternatives" in refusal(grid(11))


def test_variables(refusal):
    longest = "a" * (MAX_VARIABLE_BYTES - 2)
    assert load_spec({"envs": {"A": longest}}).envs["A"] == longest
    assert "file_mounts" in refusal({"envs": {"A": longest[:-1] + "é"}})
    assert "256 secrets at most" in refusal({}, secrets={f"S{n}": "a" for n in range(MAX_SECRETS + 1)})


def test_json_in_a_string_has_the_same_limits(refusal):
    for body in ("[" * 100_000, "[" * 300 + "]" * 300, "[NaN]", "9" * 5000):
        assert "post_data" in refusal({"service": {"ports": 80, "readiness_probe": {"post_data": body}}})
