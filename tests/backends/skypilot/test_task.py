import json

import pytest

from warmfleet.backends.base import BackendContext, Launch
from warmfleet.backends.skypilot import SkyPilotBackend, task
from warmfleet.backends.skypilot.settings import SkyPilotSettings
from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.settings import Settings
from warmfleet.spec import load_spec

AUTODOWN = {"idle_minutes": 1, "down": True, "wait_for": "jobs"}
PLACES = [{"infra": "aws"}, {"infra": "gcp"}, {"infra": "azure"}]


def context(controller_url="https://controller.example", **options):
    return BackendContext("0000abcd", Settings(skypilot=options), Home.locate(), controller_url, None, print)


def build(choose=slice(None), **fields):
    spec = load_spec({"run": "true", **fields})
    launch = Launch("wf-0000abcd-1-1", "etl", "agent-token", spec, spec.resources[choose], {}, print, print)
    return task.build(launch, context(), SkyPilotSettings())


def check(backend_context=None, **fields):
    spec = load_spec({"run": "true", **fields})
    return SkyPilotBackend(backend_context or context(url="https://sky.example")).check(spec, spec.resources[0])


def test_hardware_and_storage_are_passed_on():
    resources = {
        "infra": "aws/*/us-east-1a",
        "cpus": "4+",
        "memory": "4x",
        "accelerators": "L4:0.5",
        "image_id": "docker:a/b",
        "ports": ["8080", "9000-9002"],
        "use_spot": True,
        "disk_size": 100,
        "labels": {"team": "search"},
    }
    storage = {
        "file_mounts": {"/in": "s3://in", "/out": {"name": "out", "mode": "MOUNT_CACHED"}},
        "volumes": {"/data": "data"},
        "config": {"docker": {"run_options": ["--shm-size=2g"]}},
    }
    found = build(resources=resources, **storage)
    assert found["resources"] == {**resources, "autostop": AUTODOWN}
    assert {key: found[key] for key in storage} == storage


def test_scripts_files_and_secrets_stay_with_the_controller():
    private = {"run": "private", "setup": "private", "workdir": "private", "file_mounts": {"~/a": "private"}}
    found = build(**private, envs={"A": "private"}, secrets={"B": "private", "SKYPILOT_DOCKER_PASSWORD": "login"})
    assert found.pop("secrets") == {"WARMFLEET_AGENT_TOKEN": "agent-token", "SKYPILOT_DOCKER_PASSWORD": "login"}
    assert "private" not in json.dumps(found)
    assert "agent-token" not in json.dumps(found)


@pytest.mark.parametrize(
    ("written", "choose", "sent", "clouds"),
    [
        ("any_of", slice(None), "any_of", ["aws", "gcp", "azure"]),
        ("any_of", slice(1, None), "any_of", ["gcp", "azure"]),
        ("any_of", slice(None, None, -1), "ordered", ["azure", "gcp", "aws"]),
        ("ordered", slice(None), "ordered", ["aws", "gcp", "azure"]),
    ],
)
def test_skypilot_takes_the_cheapest_unless_there_is_a_preference(written, choose, sent, clouds):
    assert [one["infra"] for one in build(choose, resources={written: PLACES})["resources"][sent]] == clouds


def test_a_service_s_port_is_opened_though_only_the_service_names_it():
    assert build(service={"ports": 8000})["resources"]["ports"] == ["8000"]


def test_ephemeral_storage_is_not_lost():
    assert build(resources={"ephemeral_storage": 50})["resources"]["disk_size"] == 50


def test_a_spec_cannot_turn_off_the_cluster_s_own_removal():
    assert build(resources={"autostop": False})["resources"]["autostop"] == AUTODOWN
    assert "resources.autostop has no effect" in check(resources={"autostop": False})[0]


@pytest.mark.parametrize(
    ("backend_context", "fields", "words"),
    [
        (context(), {"resources": {"infra": "aws"}}, "aws needs a SkyPilot API server. Set WARMFLEET_SKYPILOT_URL"),
        (context("http://127.0.0.1:80", url="https://sky.example"), {}, "WARMFLEET_ADVERTISE_URL"),
        (context("http://203.0.113.7", url="https://sky.example"), {}, "skypilot.allow_plain_http"),
        (None, {"file_mounts": {"/data": {"name": "a", "source": "./data"}}}, "file_mounts./data.source"),
        (None, {"config": {"active_workspace": "team"}}, "skypilot.workspace"),
    ],
)
def test_what_cannot_work_is_refused_by_name(backend_context, fields, words):
    with pytest.raises(SpecError, match=words):
        check(backend_context, **fields)
