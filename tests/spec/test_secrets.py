import traceback

import pytest
import yaml

from warmfleet.model.errors import SpecError
from warmfleet.spec import Spec, describe, load_spec
from warmfleet.spec.redaction import mask, redacted, secret_values

MARKER = "Xq7marker"
EVERYWHERE = {
    "name": f"a-{MARKER}",
    "secrets": {"S": MARKER},
    "envs": {"COPY": MARKER},
    "run": f"serve --key {MARKER}",
    "workdir": {"url": "https://me:$S@example.com/a.git"},
    "file_mounts": {"/in/$S": "a/${S}b", "/b": {"name": "$S"}, "/c": "job://1/$S"},
    "volumes": {"/$S": ["$S"]},
    "config": {"a": MARKER},
    "resources": {"labels": {"a": MARKER}},
    "service": {
        "ports": 80,
        "readiness_probe": {"path": "/?key=$S", "headers": {"A": "Bearer $S"}, "post_data": {"$S": [{"a": "$S"}]}},
        "load_balancer": {"auth_token": f"own{MARKER[::-1]}"},
        "tls": {"keyfile": "$S.key", "certfile": "a.crt"},
    },
}


@pytest.mark.parametrize("as_file", [False, True])
def test_no_secret_is_left_in_what_is_shown(load, as_file):
    spec = load(yaml.safe_dump(EVERYWHERE)) if as_file else load_spec(EVERYWHERE)
    assert spec.service.readiness_probe.headers == {"A": f"Bearer {MARKER}"}

    hidden = redacted(spec)

    for shown in (hidden.model_dump_json(), spec.text, str(describe(spec))):
        assert MARKER not in shown
        assert MARKER[::-1] not in shown
    assert Spec.model_validate_json(hidden.model_dump_json()) == hidden
    assert (hidden.secrets, hidden.service.readiness_probe.headers) == ({"S": "***"}, {"A": "Bearer ***"})
    assert spec.secrets == {"S": MARKER}


def test_the_tls_key_and_the_token_count_as_secrets():
    data = load_spec(EVERYWHERE, secrets={"EMPTY": ""}).model_dump()
    data["service"]["tls"] |= {"key_pem": "-----BEGIN KEY-----\nabc\n", "cert_pem": "public"}
    spec = Spec.model_validate(data)

    assert secret_values(spec) == ["-----BEGIN KEY-----\nabc\n", f"own{MARKER[::-1]}", MARKER]
    assert (redacted(spec).service.tls.key_pem, redacted(spec).service.tls.cert_pem) == ("***", "public")


@pytest.mark.parametrize("value", ["local", "least_load", "eager_next_region", "1", "a"])
def test_a_secret_that_is_also_a_keyword_leaves_a_valid_spec(value):
    spec = load_spec(
        {"name": "a " * 100, "workdir": ".", "service": {"ports": 1}, "resources": {"infra": "local"}},
        secrets={"S": value},
    )
    assert Spec.model_validate_json(redacted(spec).model_dump_json()).resources == spec.resources


@pytest.mark.parametrize(
    ("text", "values", "masked"),
    [
        ("abcdef", ["abcd", "cdef"], "***"),
        ("Bearer token", ["token\n"], "Bearer ***"),
        ("/v1/models?key=1", ["1"], "/v1/models?key=***"),
        ("a.*b", [".*b", ""], "a.*b"),
    ],
)
def test_mask(text, values, masked):
    assert mask(text, values) == masked


def test_the_text_is_as_written(load):
    text = "# 🚀 héllo\npool:   {workers: 1}  # one\nsecrets:\n  A: 1  # short\n  B:\nsetup: echo $A\n"
    assert load(text, secrets={"B": MARKER}).text == text.replace("A: 1", 'A: "***"')


@pytest.mark.parametrize(
    "written",
    [
        'secrets: {S: "Xq7\\x6darker"}',
        "secrets:\n  S: >\n    Xq7\n    marker\n",
        "secrets:\n  S: |\n    Xq7\n    marker\n",
        "secrets: {S: 'Xq7''marker'}",
        'config: {a: &a "Xq7\\x6darker"}\nsecrets: {S: *a}',
        "envs: {S: Xq7marker}",
    ],
)
@pytest.mark.parametrize("caller", [{"secrets": {"S": "replaced"}}, {"overrides": {"secrets": {"S": "replaced"}}}])
def test_the_text_hides_a_secret_however_it_is_spelt(load, written, caller):
    text = load(f"# é🚀\n{written}\npool: {{workers: 2}}", **caller).text
    assert not any(part in text for part in ("Xq7", "arker", "replaced"))
    assert "\npool: {workers: 2}" in text


def test_the_text_of_a_dict_reads_as_the_same_spec(load):
    spec = load_spec({"pool": {"workers": 2}, "envs": {"A": "NO"}, "setup": "a\nb\n"})
    assert "setup: |\n  a\n  b\n" in spec.text
    assert load(spec.text) == spec


def test_the_text_says_what_the_caller_overrode(load):
    text = load("pool: {workers: 1}\n", overrides={"pool": {"workers": 3}}).text
    assert text == "pool: {workers: 1}\n\n# Overridden by the caller:\n#   pool:\n#     workers: 3\n"


@pytest.mark.parametrize(
    "text",
    [
        *[f"secrets:\n  S: {start}{MARKER}" for start in ("*", "!", "@", "'", "[", "a: ", "{", '"\\q', "|")],
        f"secrets: S={MARKER}",
        f"secrets: {{S:{MARKER}}}",
        f"secrets: [S={MARKER}]",
        f"S={MARKER}",
        f"service: {{ports: 80, load_balancer: {{auth_token:{MARKER}}}}}",
        f"service: {{ports: 80, load_balancer: {{auth_token: Bearer {MARKER}}}}}",
        f"service: {{ports: 80, load_balancer: {MARKER}}}",
        *[
            f"secrets: {{S: {MARKER}}}\n{use}"
            for use in (
                "service: {ports: $S}",
                "service: {ports: 80, readiness_probe: $S}",
                "service: {ports: 80, $S: 1}",
                "service: {ports: 80, readiness_probe: {post_data: $S}}",
                "file_mounts: {$S/..: a}",
                "file_mounts: {a: job://$S}",
                f"num_nodes: {MARKER}",
            )
        ],
    ],
)
def test_no_error_quotes_a_secret(load, text):
    with pytest.raises(SpecError) as caught:
        load(text)
    assert MARKER.lower() not in "".join(traceback.format_exception(caught.value)).lower()
