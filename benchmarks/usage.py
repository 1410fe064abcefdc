"""What measuring costs the shortest jobs. The baseline is a controller whose agents have their meters taken out."""

import io
import statistics
import sys
import zipfile

from benchmarks._hollow import real_controller
from benchmarks.batches import INCREMENT
from benchmarks.measure import Measure
from benchmarks.scheduler import timed
from warmfleet import agent_bundle
from warmfleet.model.requests import Batch

ROUNDS = 25
# Added to the end of these modules, in the baseline's agent.
_NO_METERS = {
    "warmfleet/agent/jobs/usage.py": b"""
class UsageMeter:
    exceeded = False
    __init__ = add_call = stop = total = lambda *_: None
""",
    "warmfleet/agent/functions/pipeline.py": b"""
def QuietCall(result, usage, seconds): return result, None, seconds
""",
    "warmfleet/runtime/usage.py": b"""
class CallMeter:
    def usage(self): return {"cpu_seconds": 0, "peak_memory_mib": 0}
""",
}


def slowdown(name, measuring, baseline, count, spec, **options) -> Measure:
    def seconds(client):
        def batch():
            job = client.wait(client.submit(spec, pool="pool", batch=Batch(items=items), **options))
            assert (job.batch.succeeded, job.usage is not None) == (count, client is measuring)

        items = client.upload_items(range(count))
        return timed(batch)

    # Short rounds in changing order, so that a slow moment of the machine hits both alike. The first one warms up.
    orders = [(measuring, baseline), (baseline, measuring)]
    rounds = [{client: seconds(client) for client in orders[number % 2]} for number in range(ROUNDS + 1)][1:]
    low, ratio, high = statistics.quantiles((each[measuring] / each[baseline] for each in rounds), n=4)
    ours, base = (statistics.median(each[client] for each in rounds) for client in (measuring, baseline))
    detail = f"{ours:.3f} s against {base:.3f} s; the middle half of the rounds is from {low:.3f} to {high:.3f}"
    return Measure(f"{count:,} {name}", ratio, "times as long as with no measuring", detail, at_most=1.05)


def run() -> list[Measure]:
    with (
        real_controller() as with_meters,
        real_controller(command=(sys.executable, "-m", "benchmarks.usage")) as without_meters,
        with_meters.client() as measuring,
        without_meters.client() as baseline,
    ):
        for client in (measuring, baseline):
            client.wait_ready(client.apply_pool("pool", {"pool": {"workers": 2}}), timeout=120)
        return [
            slowdown("commands", measuring, baseline, 200, {"run": "true"}),
            slowdown("calls", measuring, baseline, 1000, {}, function=INCREMENT),
        ]


def _without_meters(bundle: bytes) -> bytes:
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle)) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name) + _NO_METERS.get(name, b""))
    return changed.getvalue()


if __name__ == "__main__":
    from warmfleet.controller.__main__ import main

    _bundle = _without_meters(agent_bundle.build())
    agent_bundle.build = lambda: _bundle
    sys.exit(main())
