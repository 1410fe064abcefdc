import enum
from pathlib import Path
from types import MappingProxyType

import pytest

from warmfleet.model.spec import (
    Bucket,
    Cpus,
    GitRepository,
    Infra,
    JobOutputs,
    JobRecovery,
    LoadBalancer,
    LocalPath,
    Memory,
    PoolSection,
    ReadinessProbe,
    ServiceSection,
    Spec,
    UpdatePolicy,
)
from warmfleet.spec import load_spec


@pytest.mark.parametrize(
    ("written", "field", "value"),
    [
        ("infra: local", "infra", Infra(cloud="local")),
        ("infra: K8s", "infra", Infra(cloud="kubernetes")),
        ("infra: k8s/arn:aws:eks:1:cluster/a", "infra", Infra(cloud="kubernetes", region="arn:aws:eks:1:cluster/a")),
        ("infra: gcp/*/us-east1-b", "infra", Infra(cloud="gcp", zone="us-east1-b")),
        ("infra: '*/us-east-1'", "infra", Infra(region="us-east-1")),
        ("{cloud: AWS, region: r, zone: z}", "infra", Infra(cloud="aws", region="r", zone="z")),
        ("cpus: 4", "cpus", Cpus(count=4)),
        ("cpus: '0.5'", "cpus", Cpus(count=0.5)),
        ("cpus: 4+", "cpus", Cpus(count=4, at_least=True)),
        ("cpus: 700m", "cpus", Cpus(count=0.7)),
        *[(f"memory: 16{unit}", "memory", Memory(gib=16)) for unit in ("", "GB", "Gi", "G", "GiB", " gb")],
        ("memory: 16+", "memory", Memory(gib=16, at_least=True)),
        ("memory: 16GB+", "memory", Memory(gib=16, at_least=True)),
        ("memory: 512MB", "memory", Memory(gib=0.5)),
        ("memory: 1TB", "memory", Memory(gib=1024)),
        ("memory: 4x", "memory", Memory(gib=4, per_cpu=True)),
        ("ports: 80", "ports", ((80, 80),)),
        ("ports: 8000-8010", "ports", ((8000, 8010),)),
        ("ports: 443, 80", "ports", ((80, 80), (443, 443))),
        ("ports: [22, '80-90', 85, 91]", "ports", ((22, 22), (80, 91))),
        ("use_spot: 'True'", "use_spot", True),
        ("use_spot: no", "use_spot", False),
        ("image_id: docker:python:3.12", "image_id", "docker:python:3.12"),
        ("image_id: {us-east-1: ami-1}", "image_id", {"us-east-1": "ami-1"}),
        ("{disk_size: '100', disk_tier: Best}", "hardware", {"disk_size": 100, "disk_tier": "best"}),
        ("{disk_size: 1TB, labels: {v: 1.10}}", "hardware", {"disk_size": "1TB", "labels": {"v": "1.10"}}),
        ("autostop: {idle_minutes: '5', down: yes}", "hardware", {"autostop": {"idle_minutes": 5, "down": True}}),
        ("autostop: 2h", "hardware", {"autostop": "2h"}),
        ("accelerator_args: {tpu_vm: true}", "hardware", {"accelerator_args": {"tpu_vm": True}}),
    ],
)
def test_resources(load, written, field, value):
    (resources,) = load(f"resources:\n  {written}").resources
    assert getattr(resources, field) == value


@pytest.mark.parametrize(
    ("written", "accelerators", "ordered"),
    [
        ("accelerators: L4", ["L4:1"], False),
        ("gpus: L4:0.5", ["L4:0.5"], False),
        ("accelerators: {A100:1}", ["A100:1"], False),
        ("accelerators: {A100: 2, L4: '4'}", ["A100:2", "L4:4"], False),
        ("accelerators: {A100:4, A100:8, L4}", ["A100:4", "A100:8", "L4:1"], False),
        ("accelerators: !!set {L4, T4}", ["L4:1", "T4:1"], False),
        ("accelerators: [T4, L4:2, {A100: 1}]", ["T4:1", "L4:2", "A100:1"], True),
        ("ordered: [{gpus: T4}, {accelerators: L4}]", ["T4:1", "L4:1"], True),
        ("{gpus: [T4, L4], any_of: [{infra: aws}, {infra: gcp}]}", ["T4:1", "T4:1", "L4:1", "L4:1"], True),
        ("{gpus: T4, any_of: [{}, {gpus: null}]}", ["T4:1", "None"], False),
    ],
)
def test_accelerators(load, written, accelerators, ordered):
    spec = load(f"resources:\n  {written}")
    assert [str(each.accelerator) for each in spec.resources] == accelerators
    assert spec.resources_ordered is ordered


def test_alternatives_override_the_outer_fields(load):
    first, second = load("""
resources:
  infra: aws/eu-west-1
  cpus: 2
  labels: {team: a}
  any_of:
    - {region: us-east-1, labels: {tier: b}}
    - {infra: gcp, cpus: 8}
""").resources
    assert (str(first.infra), first.cpus.count) == ("aws/us-east-1", 2)
    assert first.hardware == {"labels": {"team": "a", "tier": "b"}}
    assert (str(second.infra), second.cpus.count) == ("gcp", 8)


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), ("'1.5'", 1.5), ("90s", 90), ("30m", 1800), ("2h", 7200), ("1d", 86400)]
)
def test_durations(load, written, seconds):
    assert load(f"timeout: {written}").timeout == seconds


@pytest.mark.parametrize(
    ("written", "least", "most"),
    [
        ("", 1, 1),
        ("{workers: 3}", 3, 3),
        ("{workers: 0}", 0, 0),
        ("{max_workers: 5}", 1, 5),
        ("{workers: 2, max_workers: 5}", 2, 5),
        ("{min_workers: 0, max_workers: 5}", 0, 5),
        ("{min_workers: 2}", 2, 2),
    ],
)
def test_pool_sizes(load, written, least, most):
    assert load(f"pool: {written}").pool == PoolSection(min_replicas=least, max_replicas=most)


def test_what_has_no_effect_in_a_pool_gets_a_warning(load):
    spec = load("run: serve\npool: {workers: 2, min_workers: 1, max_workers: 3}")
    assert spec.run is None
    assert [warning.split(":")[0] for warning in spec.warnings] == ["pool.workers", "run"]


def test_service_defaults(load):
    assert load("service:\nresources: {ports: 80}").service == ServiceSection(port=80)


def test_every_service_field(load, tmp_path):
    service = load("""
resources: {ports: [80, 81], use_spot: true}
service:
  ports: 81
  readiness_probe:
    {path: /up, post_data: '{"n": 1}', headers: {X-Try: 010}, initial_delay_seconds: 0, timeout_seconds: 2,
     endpoint_probe_interval_seconds: 3, consecutive_failure_threshold_timeout: 1m}
  replica_policy:
    {min_replicas: 0, max_replicas: 4, num_overprovision: 1, target_qps_per_replica: {L4:1: 2},
     target_concurrency_per_replica: 8, upscale_delay_seconds: 0, downscale_delay_seconds: 9,
     base_ondemand_fallback_replicas: 2, dynamic_ondemand_fallback: true, spot_placer: dynamic_fallback}
  load_balancing_policy: instance_aware_least_load
  load_balancer: {stream_timeout_seconds: 5, port: 9000, auth_token: 0123, max_body_mb: 0.5, drain_timeout_seconds: 0}
  update: {max_surge: 0, max_unavailable: 1, progress_deadline_seconds: 10m}
  tls: {keyfile: a.key, certfile: a.crt}
  idle_timeout: 1h
  max_lifetime: 1d
""").service
    assert service == ServiceSection(
        port=81,
        readiness_probe=ReadinessProbe(
            path="/up",
            post_data={"n": 1},
            headers={"X-Try": "010"},
            initial_delay_seconds=0,
            timeout_seconds=2,
            endpoint_probe_interval_seconds=3,
            consecutive_failure_threshold_timeout=60,
        ),
        min_replicas=0,
        max_replicas=4,
        num_overprovision=1,
        target_qps_per_replica={"L4:1": 2},
        target_concurrency_per_replica=8,
        upscale_delay_seconds=0,
        downscale_delay_seconds=9,
        base_ondemand_fallback_replicas=2,
        dynamic_ondemand_fallback=True,
        spot_placer="dynamic_fallback",
        load_balancing_policy="instance_aware_least_load",
        load_balancer=LoadBalancer(
            stream_timeout_seconds=5, port=9000, auth_token="0123", max_body_mb=0.5, drain_timeout_seconds=0
        ),
        update=UpdatePolicy(max_surge=0, max_unavailable=1, progress_deadline_seconds=600),
        tls={
            "keyfile": LocalPath(path="a.key", spec_folder=str(tmp_path)),
            "certfile": LocalPath(path="a.crt", spec_folder=str(tmp_path)),
        },
        idle_timeout=3600,
        max_lifetime=86400,
    )


def test_job_fields(samples):
    spec = load_spec(samples / "job.yaml")
    assert (spec.kind, spec.name, spec.priority, spec.text) == ("job", "train", 10, "")
    assert spec.workdir == GitRepository(url="https://git.example.com/search/train.git", ref="v1.10")
    assert spec.job_recovery == JobRecovery(strategy="failover", max_restarts_on_errors=2, recover_on_exit_codes=(3, 4))
    assert load_spec({"resources": {"job_recovery": "NONE"}}).job_recovery.strategy == "none"


def test_mount_sources(samples):
    assert load_spec(samples / "pool.yaml").file_mounts == {
        "~/model": JobOutputs(job_id=12, path="model"),
        "~/config.json": LocalPath(path="config.json", spec_folder=str(samples)),
        "/data": Bucket(storage={"source": "s3://documents", "mode": "MOUNT"}),
    }
    assert load_spec({"file_mounts": {"a": "gs://b/c"}}).file_mounts == {"a": Bucket(storage="gs://b/c")}


def test_data_that_is_passed_on_has_the_types_of_yaml(load):
    config = load(
        "config: {a: 1, b: '1', c: 0644, d: 1.5, e: true, f: null, g: 2026-01-02, h: 1:30:00, i: .inf}"
    ).config
    assert config == {
        "a": 1,
        "b": "1",
        "c": 0o644,
        "d": 1.5,
        "e": True,
        "f": None,
        "g": "2026-01-02",
        "h": "1:30:00",
        "i": ".inf",
    }


def test_anchors_and_merge_keys(load):
    first, second = load("""
resources:
  any_of:
    - &base {cpus: 2, memory: 8}
    - {cpus: 4, <<: *base}
""").resources
    assert (first.cpus.count, second.cpus.count, second.memory.gib) == (2, 4, 8)


def test_a_dict_may_hold_what_python_programs_use(tmp_path):
    class Tier(str, enum.Enum):
        BEST = "best"

    resources = {"accelerators": {"T4", "L4"}, "ports": (80, 443), "disk_tier": Tier.BEST}
    spec = load_spec(MappingProxyType({"workdir": Path("app"), "resources": resources}), folder=tmp_path)

    assert spec.workdir == LocalPath(path="app", spec_folder=str(tmp_path))
    assert [str(each.accelerator) for each in spec.resources] == ["L4:1", "T4:1"]
    assert spec.resources[0].hardware == {"disk_tier": "best"}
    assert load_spec({"run": "true"}) == Spec(run="true")
