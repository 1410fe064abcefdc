import copy

import pytest

from warmfleet.model.spec import Upload
from warmfleet.spec import Spec, load_spec

SCALED = {"min_replicas": 1, "max_replicas": 3, "target_qps_per_replica": 1}


def resources(**fields):
    return {"resources": fields}


def service(**fields):
    return {"service": {"ports": 80, **fields}}


@pytest.mark.parametrize(
    ("base", "overrides", "merged"),
    [
        (resources(cpus=1, memory=2), resources(cpus=4), resources(cpus=4, memory=2)),
        (resources(cpus=1, memory=2), resources(cpus=None), resources(memory=2)),
        (resources(ports=[1, 5]), resources(ports=[9]), resources(ports=9)),
        (resources(accelerators={"L4": 1}), resources(accelerators={"T4": 1}), resources(gpus="T4")),
        (resources(accelerators=["L4", "A10"]), resources(gpus="T4"), resources(gpus="T4")),
        (resources(cloud="aws", region="r"), resources(infra="local"), resources(infra="local")),
        (resources(infra="aws/r"), resources(region="s"), resources(infra="aws/s")),
        (resources(infra="k8s/a/b"), resources(cloud="kubernetes"), resources(infra="k8s/a/b")),
        (resources(cpus=1, gpus={"L4", "T4"}), resources(cpus=2), resources(cpus=2, gpus={"L4", "T4"})),
        (service(replica_policy=SCALED), service(replicas=2), service(replicas=2)),
        (
            service(replicas=2),
            service(replica_policy={"max_replicas": 3, "target_qps_per_replica": 1}),
            service(replica_policy=SCALED | {"min_replicas": 2}),
        ),
        (
            service(readiness_probe="/up"),
            service(readiness_probe={"timeout_seconds": 1}),
            service(readiness_probe={"path": "/up", "timeout_seconds": 1}),
        ),
        ({"service": {}, **resources(ports=80)}, resources(ports=90), {"service": {}, **resources(ports=90)}),
        ({"pool": {"workers": 2}}, {"pool": {"workers": 5}}, {"pool": {"workers": 5}}),
        ({"pool": {"max_workers": 4}}, {"pool": {"workers": 2}}, {"pool": {"workers": 2, "max_workers": 4}}),
        ({"run": "a"}, {"pool": None}, {"run": "a"}),
        ({"setup": "a"}, {"pool": {}}, {"setup": "a", "pool": {}}),
        ({"envs": {"A": "a"}}, {"envs": {"B": "b"}}, {"envs": {"A": "a", "B": "b"}}),
    ],
)
def test_a_dict_and_a_loaded_spec_merge_alike(base, overrides, merged):
    untouched = copy.deepcopy((base, overrides))
    expected = load_spec(merged).model_dump(exclude={"text"})

    for spec in (base, load_spec(base)):
        assert load_spec(spec, overrides=overrides).model_dump(exclude={"text"}) == expected
    assert (base, overrides) == untouched


def test_an_override_leaves_the_other_uses_of_an_anchor_alone(load):
    spec = load("config: {a: &shared {n: 1}, b: *shared}", overrides={"config": {"a": {"n": 2}}})
    assert spec.config == {"a": {"n": 2}, "b": {"n": 1}}


def test_a_bad_override_is_not_blamed_on_a_line_of_the_file(refusal):
    message = refusal("pool:\n  workers: 1", overrides={"pool": {"workers": -1}})
    assert message.startswith("the caller's overrides of spec.yaml: pool.workers: cannot be negative")
    assert "Did you mean `workers`?" in refusal("pool: {}", overrides={"pool": {"wokers": None}})


@pytest.mark.parametrize("kind", ["job", "pool", "service"])
def test_a_loaded_spec_loses_nothing(samples, kind):
    spec = load_spec(samples / f"{kind}.yaml")
    assert load_spec(spec) is spec
    assert load_spec(spec, envs={"NEW": "a"}) == spec.model_copy(update={"envs": spec.envs | {"NEW": "a"}})


def test_a_loaded_spec_keeps_its_uploads():
    spec = Spec(workdir=Upload(digest="0" * 64))
    assert load_spec(spec, overrides={"run": "a"}) == Spec(workdir=spec.workdir, run="a")


def test_a_loaded_spec_is_filled_with_new_variables_only():
    spec = load_spec({"envs": {"A": "$B", "B": "b"}, "workdir": "$A/$C", "volumes": {"v": "$A/$C"}})
    again = load_spec(spec, envs={"C": "c"})
    assert (again.workdir.path, again.volumes) == ("$B/c", {"v": "$B/c"})


def test_a_loaded_job_can_become_a_pool():
    job = load_spec({"envs": {"A": "a"}, "workdir": "$B", "volumes": {"v": "$B"}})
    assert "path: $B" in load_spec(job, overrides={"pool": {}}, kind="pool").text


def test_a_variable_that_a_loaded_spec_has_used_cannot_change(samples, refusal):
    spec = load_spec(samples / "service.yaml")
    assert load_spec(spec, envs={"COUNTRY": "SE", "MODEL": "small-encoder"}).envs["COUNTRY"] == "SE"
    assert "envs.MODEL: was already filled in" in refusal(spec, envs={"MODEL": "large"})
    assert "secrets.API_KEY: was already filled in" in refusal(spec, overrides={"secrets": {"API_KEY": "other"}})
