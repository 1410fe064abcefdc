import pytest

from warmfleet.model.errors import SpecError
from warmfleet.spec import load_spec

PORT = "resources: {ports: 80}\n"
POLICY = PORT + "service:\n  replica_policy:\n    "
PROBE = PORT + "service:\n  readiness_probe:\n    "

# The text, then the line, the path and a part of the fix that the message must have.
REFUSED = [
    ("run: a\nsetpu: b", 2, "setpu", "Did you mean `setup`?"),
    ("pool:\n  wokers:", 2, "pool.wokers", "Did you mean `workers`?"),
    ("pool:\n  zzz: 1", 2, "pool.zzz", "the fields here are"),
    ("resources:\n  use-spot: true", 2, "resources.use-spot", "`use_spot`"),
    ("resources:\n  any_of:\n    - cpus: 1\n    - cpu: 1", 4, "resources.any_of[1].cpu", "`cpus`"),
    ("cpus: 4", 1, "cpus", "Move it under `resources`"),
    ("pool:\n  replicas: 2", 2, "pool.replicas", "`workers`"),
    ("event_callback: a", 1, "event_callback", "Airflow callbacks"),
    ("run: a\nname: b\nrun: c", 3, "run", "first given on line 1"),
    ("envs:\n  A: 1\n  'A': 2", 3, "envs.A", "duplicate key"),
    ("run: a\n---\nrun: b", 3, None, "a task in the DAG"),
    ("pool:\n  workers: -1", 2, "pool.workers", "cannot be negative"),
    ("pool:\n  workers: 1.5", 2, "pool.workers", "a whole number"),
    ("pool:\n  workers: true", 2, "pool.workers", "a whole number"),
    ("envs: {N: 2}\npool:\n  workers: $N", 3, "pool.workers", "filled in, in service"),
    ("num_nodes: 0", 1, "num_nodes", "from 1 to"),
    ("pool:\n  min_workers: 3\n  max_workers: 2", 2, "pool.min_workers", "above `max_workers`"),
    ("pool:\n  workers: 3\n  max_workers: 2", 2, "pool.workers", "above `max_workers`"),
    ("pool:\n  max_workers: 0", 2, "pool.max_workers", "default minimum"),
    (POLICY + "min_replicas: 3\n    max_replicas: 2", 4, "service.replica_policy.min_replicas", "raise the maximum"),
    (PORT + "service: {}\npool: {}", 3, "pool", "both `service` and `pool`"),
    (PORT + "service:\n  replicas: 1\n  replica_policy: {}", 3, "service.replicas", "min_replicas"),
    ("pool:\nresources:\n  job_recovery: failover", 3, "resources.job_recovery", "replaces lost replicas itself"),
    ("service:\nresources:\n  job_recovery: none", 3, "resources.job_recovery", "replaces lost replicas itself"),
    ("pool:\ntimeout: 5", 2, "timeout", "pool.max_lifetime"),
    (
        "service:\nresources:\n  ports: 80\n  use_spot: true\n  any_of:\n    - {}\n    - use_spot: false",
        7,
        "resources.any_of[1].use_spot",
        "dynamic_ondemand_fallback",
    ),
    ("resources:\n  ordered:\n    - use_spot: true\n    - cpus: 1", 3, "resources.ordered[0].use_spot", "mixed"),
    *[
        (POLICY + f"{key}: {value}", 4, f"service.replica_policy.{key}", "use_spot: true")
        for key, value in [
            ("base_ondemand_fallback_replicas", 1),
            ("dynamic_ondemand_fallback", "true"),
            ("spot_placer", "dynamic_fallback"),
        ]
    ],
    ("run: a\nservice:", 2, "service", "Set `resources.ports`"),
    ("service:\nresources:\n  ports: [80, 443]", 3, "resources.ports", "Set `service.ports`"),
    ("service:\nresources:\n  ports: 80-81", 3, "resources.ports", "Set `service.ports`"),
    ("service:\nresources:\n  any_of:\n  - ports: 80\n  - ports: 81", 5, "resources.any_of[1].ports", "different"),
    ("service:\nresources:\n  any_of:\n  - ports: 80\n  - cpus: 1", 5, "resources.any_of[1]", "different"),
    (PORT + "service: {ports: 81}", 1, "resources.ports", "Add that port"),
    ("service:\n  ports: [80, 90]", 2, "service.ports", "the one port"),
    (POLICY + "max_replicas: 2", 4, "service.replica_policy.max_replicas", "target_qps_per_replica"),
    ("pool:\n" + PORT, 2, "resources.ports", "no ports"),
    ("pool:\nresources:\n  ordered: [{cpus: 1}]", 3, "resources.ordered", "Use `any_of`"),
    ("pool:\nresources:\n  gpus: {L4:1, T4:1}", 3, "resources.gpus", "one accelerator type"),
    ("resources:\n  any_of: [{}]\n  ordered: [{}]", 3, "resources.ordered", "Keep one"),
    ("resources:\n  any_of: []", 2, "resources.any_of", "empty"),
    ("resources:\n  any_of: [{any_of: []}]", 2, "resources.any_of[0].any_of", "flat list"),
    ("resources:\n  any_of: [{priority: 1}, {}]", 2, "resources.any_of[0].priority", "Give it once"),
    ("resources:\n  gpus: L4\n  accelerators: T4", 2, "resources.gpus", "Keep one"),
    ("resources:\n  gpus: L4,T4", 2, "resources.gpus", "For several"),
    ("resources:\n  gpus: L4:0", 2, "resources.gpus", "above 0"),
    ("resources:\n  gpus: 32GB+", 2, "resources.gpus", "NAME:COUNT"),
    ("resources:\n  gpus: 2", 2, "resources.gpus", "NAME:COUNT"),
    ("resources:\n  infra: aws\n  region: r", 3, "resources.region", "cloud/region/zone"),
    ("resources:\n  infra: kubernets", 2, "resources.infra", "`kubernetes`"),
    ("resources:\n  infra: local/here", 2, "resources.infra", "`infra: local`"),
    ("resources:\n  infra: a/b/c/d", 2, "resources.infra", "cloud/region/zone"),
    ("resources:\n  cpus: 0,5", 2, "resources.cpus", "such as 4, 0.5"),
    ("resources:\n  memory: 0", 2, "resources.memory", "above 0"),
    ("resources:\n  ports:\n    - 80\n    - 70000", 4, "resources.ports[1]", "1 to 65535"),
    ("resources:\n  priority: 1001", 2, "resources.priority", "-1000 to 1000"),
    ("resources:\n  job_recovery: retry", 2, "resources.job_recovery", "failover"),
    (PROBE + "path: health", 4, "service.readiness_probe.path", "starts with `/`"),
    (PROBE + "post_data: hello", 4, "service.readiness_probe.post_data", "YAML map"),
    (PROBE + 'headers: {A: "b\\r\\nC: d"}', 4, "service.readiness_probe.headers.A", "line break"),
    (PROBE + "headers: {A: é}", 4, "service.readiness_probe.headers.A", "outside ASCII"),
    (PORT + "service:\n  update: {max_surge: 0}", 3, "service.update", "Raise one"),
    (PORT + "service:\n  tls: {keyfile: a}", 3, "service.tls", "`certfile`"),
    (PORT + "service:\n  load_balancer: {auth_token: $TYPO}", 3, "service.load_balancer.auth_token", "`secrets`"),
    (PORT + "service:\n  load_balancer: {auth_token: ''}", 3, "service.load_balancer.auth_token", "not empty"),
    (PORT + "service:\n  load_balancer: {auth_token: }", 3, "service.load_balancer.auth_token", "no value"),
    (PORT + "service:\n  idle_timeout: soon", 3, "service.idle_timeout", "30m"),
    ("run: [a, b]", 1, "run", "write `|`"),
    ("workdir: https://example.com/a.git", 1, "workdir", "{url: URL}"),
    ("workdir: {ref: main}", 1, "workdir", "no `url`"),
    ("workdir: {url: --upload-pack=a}", 1, "workdir.url", "option"),
    ("file_mounts:\n  a:", 2, "file_mounts.a", "a local path"),
    ("file_mounts:\n  ../a: b", 2, "file_mounts.../a", "no `..`"),
    ("file_mounts:\n  a: job://1/../2", 2, "file_mounts.a", "inside its outputs"),
    ("file_mounts:\n  a: {mode: MOUNT}", 2, "file_mounts.a", "`name` or a `source`"),
    ("envs:\n  MY-VAR: 1", 2, "envs.MY-VAR", "letters, digits and `_`"),
    ("envs:\n  1ST: 1", 2, "envs.1ST", "no digit first"),
    ("envs:\n  A: [1]", 2, "envs.A", "quotes"),
    ("envs:\n  - A=1", 1, "envs", "NAME: value"),
    ('run: "a\\0b"', 1, "run", "NUL"),
]


@pytest.mark.parametrize(("text", "line", "path", "fix"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_refusal_has_the_line_the_path_and_the_fix(refusal, text, line, path, fix):
    message = refusal(text)
    assert message.startswith(f"spec.yaml, line {line}: " + (f"{path}: " if path else ""))
    assert fix in message


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"resources": {"cpu": 1}}, "spec: resources.cpu: unknown field. Did you mean `cpus`?"),
        ({"envs": {"A": "a\0"}}, "spec: envs.A: holds a NUL"),
        ({"run": "\udc80"}, "spec: run: holds text that is not valid Unicode"),
        ({"run": object()}, "spec: run: is of type object"),
        ({"timeout": float("nan")}, "spec: timeout: is not a finite number"),
        ({"config": {1: "a", "1": "b"}}, "spec: config.1: duplicate key"),
        (None, "A spec must be a path, a dict or a loaded spec"),
    ],
)
def test_python_values(refusal, spec, message):
    assert refusal(spec).startswith(message)


@pytest.mark.parametrize("actual", ["job", "pool", "service"])
@pytest.mark.parametrize("wanted", ["job", "pool", "service"])
def test_only_the_wanted_kind_is_accepted(samples, refusal, actual, wanted):
    path = samples / f"{actual}.yaml"
    for spec in (path, load_spec(path)):
        if actual == wanted:
            assert load_spec(spec, kind=wanted).kind == wanted
        else:
            assert f"the spec of a {actual}, but a {wanted} is needed" in refusal(spec, kind=wanted)


def test_a_dict_is_a_pool_only_with_a_pool_key(refusal):
    assert "`pool: {workers: 1}`" in refusal({"setup": "true"}, kind="pool")
    assert load_spec({"setup": "true", "pool": {}}, kind="pool").pool.max_replicas == 1


def test_a_path_that_leads_to_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SpecError, match=r"tried '.*/dags/a\.yaml' and '.*/a\.yaml'"):
        load_spec("a.yaml", folder="dags")
    with pytest.raises(SpecError, match="Is a directory"):
        load_spec(tmp_path)
    with pytest.raises(SpecError, match="not the path of a file"):
        load_spec("name: a\nrun: b")
