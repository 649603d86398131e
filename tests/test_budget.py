"""The cores and memory that a job takes, and kernels whose cache fails."""

import errno
import runpy

import pyarrow as pa
import pytest
import torch
from numba.core.caching import IndexDataCacheFile
from threadpoolctl import threadpool_info

from thetakit.core import machine
from thetakit.core.memory import memory_bytes
from thetakit.core.threads import serial_blas, thread_budget, thread_count
from thetakit.neural.runtime import torch_session

GB = 10**9
V2 = "30 23 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """37 36 0:33 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct
39 36 0:35 / {top}/cpuset rw - cgroup cgroup rw,cpuset
40 36 0:36 {root} {top}/memory rw - cgroup cgroup rw,memory
46 36 0:42 / {top}/unified rw - cgroup2 cgroup2 rw"""
# /proc/self/cgroup, the mounts, the files under them, and the cores and bytes that those allow.
LAYOUTS = {
    "docker": ("0::/", V2, {"cpu.max": "150000 100000", "memory.max": GB}, 2, GB),
    "slurm": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "slurm/cpu.max": "800000 100000",
            "slurm/job_7/cpu.max": "300000 100000",
            "slurm/job_7/memory.max": GB,
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_8/memory.max": 1,
        },
        3,
        GB,
    ),
    "systemd": ("0::/a:b.service", V2, {"a:b.service/memory.high": GB, "a:b.service/memory.max": 2 * GB}, 64, GB),
    "slurm, version 1": (
        "4:memory:/job_7/step_0\n3:cpuset:/other\n2:cpu,cpuacct:/job_7\n0::/",
        V1.replace("{root}", "/"),
        {
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/job_7/cpu.cfs_quota_us": 50000,
            "cpu/job_7/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job_7/memory.limit_in_bytes": GB,
        },
        1,
        GB,
    ),
    "docker, version 1": (
        "4:memory:/docker/ab\n2:cpu,cpuacct:/docker/ab",
        V1.replace("{root}", "/docker/ab"),
        {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": GB},
        4,
        GB,
    ),
}


@pytest.fixture
def large_host(monkeypatch, tmp_path):
    """64 cores, and an empty folder for /proc/self, as on Windows and macOS."""
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_cgroup_above_the_process_holds(large_host, tmp_path, layout):
    own, mounts, files, cores, size = LAYOUTS[layout]
    for name, text in {"cgroup": own, "mountinfo": mounts.format(top=tmp_path), **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (thread_count(), memory_bytes()) == (cores, size)


def test_memory_is_known_without_cgroups(large_host):
    assert GB < memory_bytes() < 10**5 * GB


@pytest.mark.parametrize(
    ("asked", "ranks", "threads"),
    [("3", 1, 3), ("4,2", 1, 4), ("1", 1, 1), ("99", 1, 64), ("0", 1, 64), ("all", 1, 64), ("1", 4, 16), ("2", 4, 2)],
)
def test_omp_num_threads_holds_unless_torchrun_set_it(large_host, monkeypatch, asked, ranks, threads):
    launch = {"RANK": "0", "MASTER_ADDR": "localhost", "WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    for name, value in {**launch, "OMP_NUM_THREADS": asked}.items():
        monkeypatch.setenv(name, value)
    assert thread_count() == threads


def pool_sizes():
    return [torch.get_num_threads(), pa.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())]


def test_every_pool_takes_the_budget_and_gets_its_own_size_back(monkeypatch):
    before = pool_sizes()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with thread_budget(3):
        assert {thread_count(), *pool_sizes()} == {3}
        with torch_session():
            assert torch.get_num_threads() == 3
        with serial_blas():
            assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
        assert set(pool_sizes()) == {3}
    with thread_budget():
        assert {thread_count(), *pool_sizes()} == {1}
    assert pool_sizes() == before


def test_a_kernel_runs_on_a_full_disk_and_mends_a_damaged_cache(tmp_path, monkeypatch):
    source = tmp_path / "doubling.py"
    source.write_text("from thetakit.core.jit import kernel\n@kernel()\ndef double(x):\n    return 2 * x\n")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def cache_hits():
        double = runpy.run_path(str(source), run_name=__name__)["double"]
        assert double(21) == 42
        return len(double.stats.cache_hits)

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_open_for_write", full)
        assert cache_hits() == 0
    assert [cache_hits(), cache_hits()] == [0, 1]
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert [cache_hits(), cache_hits()] == [0, 1]
