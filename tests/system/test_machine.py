import pytest

from warmfleet.system import machine


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/memory.max": "1048576", "pod/app/memory.max": "max", "pod/app/cpu.max": "50000 100000"}),
        (
            "4:memory:/app\n3:cpu,cpuacct:/app",
            {
                "memory/memory.limit_in_bytes": "1048576",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/app/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/app/cpu.cfs_period_us": "100000",
            },
        ),
        (
            "4:memory:/\n3:cpuacct,cpu:/",
            {
                "memory/memory.limit_in_bytes": "1048576",
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_container_limits_count(tmp_path, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    where = (tmp_path, tmp_path / "membership")
    assert (machine.usable_memory(*where), machine.usable_cpus(*where)) == (1048576, 0.5)
