import contextlib
import dataclasses
from types import SimpleNamespace

import pytest

from tests.backends.contract import BackendContract
from tests.backends.rigs import SpecRig
from tests.backends.skypilot.fake_server import FakeSkyPilot, SkyError
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.backends.base import BackendError, BackendUnreachableError, NeverFitsError, NoCapacityError
from warmfleet.backends.skypilot import SkyPilotBackend, backend
from warmfleet.model.spec import Accelerator, Spec
from warmfleet.settings import Settings

SERVICE = {"service": {"replicas": 1}, "resources": {"ports": 8080}}


@pytest.fixture
def server(tmp_path):
    with contextlib.closing(FakeSkyPilot(tmp_path / "clusters")) as server:
        yield server.come_up()


class TestContract(BackendContract):
    notices_exits = False
    network_delay = 0.05

    @pytest.fixture(autouse=True)
    def _with_a_server(self, server):
        self.server = server

    def make_backend(self, context):
        return SkyPilotBackend(context)

    def settings(self):
        return Settings(skypilot={"url": self.server.url, "shutdown_seconds": 0})

    def kill_agent(self, rig, replica):
        self.server.clusters[replica.name].jobs[0].kill()

    def test_a_plain_spec_is_accepted(self, rig):
        """The rig's own address is loopback, which is rightly refused."""
        remote = SkyPilotBackend(dataclasses.replace(rig.context, controller_url="https://controller.example"))
        assert remote.check(Spec(run="true"), self.resources()) == []


@pytest.fixture
def make_rig(server, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(**options):
            settings = Settings(skypilot={"url": server.url, "shutdown_seconds": 0, **options})
            contract = SimpleNamespace(
                host="127.0.0.1", patience=60, settings=lambda: settings, make_backend=SkyPilotBackend
            )
            return stack.enter_context(contextlib.closing(SpecRig(contract, tmp_path)))

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


def half_launched(rig, server, gate):
    server.close_gate(gate)
    replica = rig.new()
    launching = rig.submit(rig.launching_spec(replica, {}))
    wait_until(lambda: replica.handle.get("request_id") and (gate == "queued" or replica.log))
    return replica, launching


@pytest.mark.parametrize(("linger_seconds", "shutdown_seconds", "left_running"), [(600, 0, True), (1, 5, False)])
def test_a_stop_outwaits_the_machine_which_skypilot_does_not(
    make_rig, server, linger_seconds, shutdown_seconds, left_running
):
    server.linger_seconds = linger_seconds
    rig = make_rig(shutdown_seconds=shutdown_seconds)
    replica = rig.start()
    replica.line.phase("ready")
    machine = server.clusters[replica.name]
    rig.stop(replica)
    assert replica.name not in server.clusters
    assert bool(processes_under(machine.folder)) == left_running


def test_an_endpoint_is_waited_for_but_not_for_ever(rig, server, monkeypatch):
    monkeypatch.setattr(backend, "_ENDPOINT_POLL_SECONDS", 0.01)
    server.endpoint = None
    launching = rig.submit(rig.launching_spec(rig.new(), SERVICE))
    wait_until(lambda: len(server.bodies("endpoints")) > 1)
    server.endpoint = "203.0.113.8:80"
    assert launching.result(60).launched.host == "203.0.113.8"

    monkeypatch.setattr(backend, "_ENDPOINT_SECONDS", 0)
    server.endpoint = None
    with pytest.raises(BackendError, match="has not opened port 8080"):
        rig.start(**SERVICE)


def test_a_launch_reports_what_was_chosen_and_logs_the_provisioning(rig, server):
    alternatives = [{"infra": "gcp", "accelerators": "L4"}, {"infra": "aws/*/us-east-1b", "accelerators": "a100:2"}]
    replica = rig.start(service={"replicas": 1}, resources={"ports": 8080, "any_of": alternatives})
    launched = replica.launched
    assert (launched.infra, launched.accelerator) == ("aws/us-east-1/us-east-1b", Accelerator(name="a100", count=2))
    assert (launched.host, launched.port) == ("203.0.113.7", 30080)
    assert replica.log == ["⚙︎ Launching on AWS.\n", "⚙︎ Job submitted, ID: 1\n"]
    assert {(body["include_credentials"], body["include_handle"]) for body in server.bodies("status")} == {
        (False, False)
    }


def test_with_closed_ports_the_agent_s_own_address_is_used(make_rig, server):
    replica = make_rig(open_ports=False).start(**SERVICE)
    assert (replica.launched.host, replica.launched.port) == (None, None)
    assert "ports" not in server.clusters[replica.name].task["resources"]


def test_an_endpoint_under_a_path_is_refused(rig, server):
    server.endpoint = "203.0.113.7/skypilot/default/cluster/8080"
    with pytest.raises(NeverFitsError, match="podip or loadbalancer"):
        rig.start(**SERVICE)


def test_a_restarted_controller_picks_up_its_launch(rig, server):
    replica, launching = half_launched(rig, server, "provisioning")
    assert rig.seen(replica).state == "starting"
    launching.cancel()
    rig.restart()
    server.open_gates()
    rig.start(replica)
    replica.line.phase("ready")
    assert len(server.bodies("launch")) == 1


@pytest.mark.parametrize("gate", ["queued", "provisioning"])
def test_stopping_in_mid_launch_leaves_no_cluster_and_spares_other_launches(rig, server, gate):
    replica, launching = half_launched(rig, server, gate)
    other, other_launching = half_launched(rig, server, gate)
    launching.cancel()
    rig.stop(replica)
    server.open_gates()
    other_launching.result(60)
    assert list(server.clusters) == [other.name]


def test_a_launch_rides_out_an_outage_without_repeating_its_log(rig, server):
    replica, launching = half_launched(rig, server, "provisioning")
    server.go_down()
    with pytest.raises(BackendUnreachableError):
        launching.result(60)
    server.come_up().open_gates()
    rig.start(replica)
    assert len(replica.log) == 2
    assert len(server.bodies("launch")) == 1


def test_a_launch_that_the_server_has_forgotten_is_sent_again_and_starts_no_second_agent(rig, server):
    replica = rig.start()
    replica.line.phase("ready")
    replica.handle = {"request_id": replica.handle["request_id"]}
    server.restart()
    with pytest.raises(BackendUnreachableError, match="forgotten"):
        rig.start(replica)
    rig.start(replica)
    assert server.clusters[replica.name].jobs[1].wait(60) == 0
    assert len(replica.line.sessions) == 1


@pytest.mark.parametrize(
    ("kind", "message", "expected"),
    [
        (
            "ResourcesUnavailableError",
            "\x1b[31mFailed to provision all possible launchable resources.",
            NoCapacityError,
        ),
        ("ResourcesUnavailableError", "Catalog does not contain any instances satisfying the request", NeverFitsError),
        ("ResourcesUnavailableError", "Task 'a' requires aws which is not enabled.", NeverFitsError),
        ("ResourcesUnavailableError", "Failed to provision all. Reason: the region is not enabled", NoCapacityError),
        ("InvalidSkyPilotConfigError", "Invalid resources YAML", NeverFitsError),
        ("CommandError", "Command rsync failed", BackendError),
    ],
)
def test_a_failed_launch_says_whether_a_retry_can_help(rig, server, kind, message, expected):
    server.failures["launch"] = SkyError(kind, message)
    with pytest.raises(BackendError) as raised:
        rig.start()
    assert type(raised.value) is expected
    assert str(raised.value) == "SkyPilot: " + message.removeprefix("\x1b[31m")


def test_only_a_silent_replica_is_refreshed_and_a_lost_spot_machine_is_a_preemption(rig, server):
    replica = rig.start(resources={"use_spot": True})
    server.preempt(replica.name)
    assert rig.seen(replica).state == "running"
    seen = rig.seen(replica, silent=True)
    assert (seen.state, seen.preempted) == ("ended", True)


@pytest.mark.parametrize("spot", [True, False])
def test_a_spot_machine_that_is_shutting_down_is_a_preemption_too(rig, server, spot):
    unhealthy, told = rig.start(resources={"use_spot": spot}), rig.start(resources={"use_spot": spot})
    server.clusters[unhealthy.name].status = "INIT"
    assert rig.seen(unhealthy).state == "unreachable"
    seen = rig.seen(unhealthy, silent=True)
    assert (seen.state, seen.preempted) == ("ended" if spot else "unreachable", spot)
    told.line.phase("ready")
    server.clusters[told.name].jobs[0].terminate()
    assert rig.until_seen(told, lambda seen: seen.state == "ended", silent=True).preempted == spot


def test_an_agent_that_could_not_start_says_why(rig):
    replica = rig.new()
    rig.peer.lines.clear()
    rig.start(replica)
    seen = rig.until_seen(replica, lambda seen: seen.state == "ended", silent=True)
    assert "does not know this replica" in seen.reason


def test_no_fault_of_the_server_is_read_as_a_loss(rig, server):
    replica = rig.start()
    server.failures["status"] = SkyError("OperationalError", "database is locked")
    with pytest.raises(BackendUnreachableError):
        rig.seen(replica)
    server.failures["job_status"] = SkyError("CommandError", "ssh timed out")
    assert rig.seen(replica, silent=True).state == "unreachable"
    server.failures["down"] = SkyError("RuntimeError", "the cloud refused")
    with pytest.raises(BackendError, match="the cloud refused"):
        rig.stop(replica)
    server.go_down()
    for call in (rig.seen, rig.stop):
        with pytest.raises(BackendUnreachableError):
            call(replica)
    server.come_up()
    assert rig.seen(replica).state == "running"


def test_another_s_cluster_is_never_removed(make_rig, server):
    ours, theirs = make_rig(), make_rig()
    replica = theirs.start()
    ours.stop(replica)
    assert replica.name in server.clusters


def test_credentials_are_sent_and_never_shown(make_rig, server):
    server.token = "Bearer sky_s3cret"
    assert make_rig(token="sky_s3cret").states() == {}
    server.token = "Basic bWU6czNjcmV0"
    assert make_rig(url=server.url.replace("//", "//me:s3cret@")).states() == {}

    refused = make_rig(url=server.url.replace("//", "//you:s3cret@"))
    replica = refused.new()
    with pytest.raises(BackendError, match=r"skypilot\.token") as raised:
        refused.start(replica)
    assert "s3cret" not in str(raised.value)
    refused.stop(replica)


def test_a_launch_tells_the_price_if_skypilot_has_one_and_does_not_fail_without(rig, server):
    assert rig.start().launched.hourly_cost == pytest.approx(2.4)
    server.hourly_cost = 0
    assert rig.start().launched.hourly_cost is None
    server.failures["cost_report"] = SkyError("RuntimeError", "The catalog is gone.")
    replica = rig.start()
    assert replica.launched.hourly_cost is None
    assert "has not told this cluster's price" in "".join(replica.log)


@pytest.mark.parametrize(
    ("before", "after", "forgotten"),
    [
        ("research", "production", ()),
        ("research", None, ()),
        (None, "production", ()),
        ("research", "production", ("workspace",)),  # as version 0.1.0 stored it
        ("research", "production", ("workspace", "request_id", "job_id", "spot")),  # an orphan
    ],
)
def test_a_replica_is_stopped_in_its_own_workspace_after_the_setting_changes(
    make_rig, server, before, after, forgotten
):
    rig = make_rig(workspace=before)
    replica = rig.start()
    assert replica.handle["workspace"] == before
    assert server.clusters[replica.name].workspace == (before or "default")
    replica.handle = {key: value for key, value in replica.handle.items() if key not in forgotten}
    settings = Settings(skypilot={"url": server.url, "shutdown_seconds": 0, "workspace": after})
    rig.context = dataclasses.replace(rig.context, settings=settings)
    rig.restart()
    rig.stop(replica)
    assert server.clusters == {}
    assert server.clusters[rig.start().name].workspace == (after or "default")
