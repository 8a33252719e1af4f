"""A server in a mount namespace, where /sys/fs/cgroup is a folder of the test's."""

import os
import shlex

import pytest

from support.mounts import UNSHARE, with_private_mount
from support.scripts import write_script
from support.service import BUILD
from support.tiny import tiny_spec

UNLIMITED = 9223372036854771712


@pytest.fixture
def confined(launch, tmp_path):
    """Starts a server that sees those files. `groups` replaces its /proc/self/cgroup, though not its workers'."""

    def start(files, groups=None):
        for name, text in files.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{text}\n")
        program = BUILD / "lockstep"
        if groups:
            (tmp_path / "groups").write_text(groups)
            inner = f'mount --bind {tmp_path}/groups /proc/$$/cgroup && exec "$0" "$@"'
            words = shlex.join([*UNSHARE, "sh", "-c", inner, str(program)])
            program = write_script(tmp_path / "grouped", f'exec {words} "$@"')
        mount = ["--bind", tmp_path / "cgroup", "/sys/fs/cgroup"]
        return launch(program=with_private_mount(program, mount, tmp_path / "confined"))

    return start


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": 5000, "memory.stat": "anon_thp 1\nanon 2000"},
        {"memory/memory.limit_in_bytes": 5000, "memory/memory.stat": "rss 1\ntotal_rss_huge 1\ntotal_rss 2000"},
        {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/memory.stat": "hierarchical_memory_limit 5000\ntotal_rss 2000",
        },
    ],
    ids=["v2", "v1", "v1 with a hidden parent"],
)
def test_free_memory_is_what_the_group_has_left(confined, files):
    service = confined(files)
    error = service.submit(**tiny_spec(service)).failure()
    assert error["code"] == "out_of_memory"
    assert "the free memory is only" in error["message"]


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"d/cpu.max": "max 100000", "cpu.max": "50000 100000"}, 1),
        ({**quota("cpu/a/b", 50_000), **quota("cpu/a", -1)}, 1),
        ({**quota("cpu/a/b", -1), **quota("cpu/a", 100_000)}, 1),
        (quota("cpu", 100_000), 1),  # a container's view
        (quota("cpu/a/b", 100_001), 2),
        ({**quota("cpu/a/b", -1), **quota("cpu/c", 100_000)}, 1 << 20),
    ],
)
def test_cores_are_the_tightest_quota_rounded_up(confined, files, cores):
    service = confined(files, "3:cpuset:/c\n2:cpuacct,cpu:/a/b\n0::/d\n")
    assert service.get("/v1/devices")["data"][0]["cores"] == min(cores, len(os.sched_getaffinity(0)))
