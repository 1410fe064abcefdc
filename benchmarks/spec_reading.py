"""Reading specs: the cost on a job's path, growth with size, and the cost of refusing what is too large."""

import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from benchmarks.measure import Measure
from warmfleet.model.errors import SpecError
from warmfleet.spec import Spec, load_spec
from warmfleet.spec.limits import MAX_FILE_BYTES

MIB = 2**20
# Entries in each section. This makes about 20 KB, more than most specs have.
USUAL_SIZE = 90


def service_text(size: int) -> str:
    def lines(template: str) -> str:
        return "".join(template.format(n=n) + "\n" for n in range(size))

    return (
        "secrets: {TOKEN: a-token}\nenvs:\n"
        + lines("  SETTING_{n}: value-{n}")
        + "file_mounts:\n"
        + lines("  ~/data/{n}: inputs/$SETTING_{n}")
        + "resources:\n  ports: 8080\n  any_of:\n"
        + lines("    - {{infra: aws/region-{n}, cpus: 4+}}")
        + "service:\n  readiness_probe:\n    post_data:\n"
        + lines("      - {{id: {n}, token: $TOKEN}}")
        + "run: |\n"
        + lines("  python step.py --number {n} --input ~/data/{n} --output /tmp/out/{n}")
    )


def oversized_texts() -> dict[str, str]:
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(30))
    return {
        "too many bytes": "run: " + "a" * (20 * MAX_FILE_BYTES),
        "too many values": "config:\n  a: [" + "1," * 500_000 + "]",
        "too deep": "config: " + "[" * 1_000_000,
        "aliases that multiply": "config:\n  a0: &a0 x\n" + levels,
        "variables that multiply": f"envs: {{A: {'a' * 100_000}}}\nworkdir: {'$A' * 400_000}",
    }


def seconds(call: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(call, number=number, repeat=5)) / number


def peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refuse(path: Path) -> None:
    try:
        load_spec(path)
    except SpecError:
        return
    raise AssertionError(f"{path.name} was accepted")


def small_job() -> list[Measure]:
    ours = seconds(lambda: load_spec({"run": "true"}), 2000)
    bare = seconds(lambda: Spec(run="true"), 2000)
    detail = f"{ours / bare:.2f} times the {bare * 1e6:.1f} us of building the model alone"
    return [Measure("load a small job's dict", ours * 1e6, "us", detail, at_most=100)]


def growth(folder: Path) -> list[Measure]:
    usual, large = folder / "usual.yaml", folder / "large.yaml"
    usual.write_text(service_text(USUAL_SIZE))
    large.write_text(service_text(10 * USUAL_SIZE))
    size = large.stat().st_size / usual.stat().st_size
    short, long = (seconds(partial(load_spec, path)) for path in (usual, large))
    few, many = (peak_bytes(partial(load_spec, path)) for path in (usual, large))
    plain = seconds(partial(yaml.safe_load, usual.read_text()))
    return [
        Measure(
            "load a service's file, against yaml.safe_load alone",
            short / plain,
            "x",
            f"{short * 1e3:.1f} ms against {plain * 1e3:.1f} ms for {usual.stat().st_size:,} bytes",
        ),
        Measure(
            "time per byte at ten times the size",
            long / short / size,
            "x",
            f"{long * 1e3:.0f} ms against {short * 1e3:.1f} ms",
            at_most=1.3,
        ),
        Measure(
            "memory per byte at ten times the size",
            many / few / size,
            "x",
            f"{many / MIB:.1f} MiB against {few / MIB:.2f} MiB",
            at_most=1.3,
        ),
    ]


def refusals(folder: Path) -> list[Measure]:
    times, peaks = {}, {}
    for name, text in oversized_texts().items():
        path = folder / f"{name}.yaml"
        path.write_text(text)
        times[name] = seconds(partial(refuse, path))
        peaks[name] = peak_bytes(partial(refuse, path)) / MIB
    slowest, largest = max(times, key=times.get), max(peaks, key=peaks.get)
    return [
        Measure("slowest refusal of an oversized spec", times[slowest], "s", slowest, at_most=1),
        Measure("most memory to refuse an oversized spec", peaks[largest], "MiB", largest, at_most=64),
    ]


def run() -> list[Measure]:
    with tempfile.TemporaryDirectory() as folder:
        return [*small_job(), *growth(Path(folder)), *refusals(Path(folder))]
