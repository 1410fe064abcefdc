"""Generated requests, from our own OpenAPI description, against a controller of this test's own."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "15"))


def harmless(case, fleet_id, job_id):
    """Aim some requests at things that exist. Never wait, and never give a generated script a worker."""
    for name, real in (("fleet_id", fleet_id), ("job_id", job_id)):
        if name in (case.path_parameters or {}) and len(str(case.path_parameters[name])) % 2:
            case.path_parameters[name] = real
    for holder in (case.query, case.body):
        if isinstance(holder, dict):
            holder.pop("wait", None)
    if case.path == "/v1/jobs" and isinstance(case.body, dict):
        case.body |= {"pool_id": fleet_id, "reservation": None}
    if case.path.endswith(("/down", "/resize")) and case.path_parameters.get("fleet_id") == fleet_id:
        case.path_parameters["fleet_id"] = "another"
    if case.path == "/v1/fleets" and isinstance(case.body, dict) and case.body.get("name") == "paused":
        case.body["name"] = "another"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_request_gives_a_server_error(start_controller):
    # At its limit of one fleet, so that no generated spec is ever launched.
    controller = start_controller(max_fleets=1, env={"KUBECONFIG": os.devnull})
    with controller.client() as client:
        fleet = client.apply_pool("paused", {"pool": {"workers": 0}}).fleet
        job = client.submit({"run": "true"}, pool="paused")
    schema = schemathesis.openapi.from_dict(controller.request("GET", "/v1/openapi.json").json())
    headers, statuses = {"Authorization": f"Bearer {controller.token}"}, set()
    for operation in schema.get_all_operations():
        for mode in schemathesis.GenerationMode:
            if mode is schemathesis.GenerationMode.NEGATIVE and not operation.ok().body:
                continue

            @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(operation.ok().as_strategy(generation_mode=mode))
            def send(case):
                harmless(case, fleet.id, job.id)
                answer = case.call(controller.url, headers=headers)
                statuses.add(answer.status_code)
                assert answer.status_code < 500, controller.log[-3000:]

            send()
    assert statuses >= {200, 404, 422}
    assert "Traceback" not in controller.log
