"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from thetakit.core.launch import memory_limits, on_this_host

_PROCESS = Path("/proc/self")


def default_threads() -> int:
    """The cores that affinity and quotas allow, or fewer if OMP_NUM_THREADS says so. A host's ranks divide them."""
    from joblib import cpu_count

    ranks = on_this_host()[1]
    share = max(1, int(min(cpu_count(), _core_quota(_PROCESS))) // ranks)
    # A list gives the threads of each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # torchrun writes a 1 there itself, which says nothing of what the person wants.
    least = 2 if ranks > 1 else 1
    return min(share, int(asked)) if asked.isdecimal() and int(asked) >= least else share


def memory_bytes() -> float:
    """The least of what the machine has, and what the container, the job and the process's own limits allow."""
    import psutil

    return min(psutil.virtual_memory().total, _memory_quota(_PROCESS), *memory_limits())


@cache
def _core_quota(process: Path) -> float:
    """joblib reads only the topmost cgroup, which is a container's. systemd and Slurm set their limits further down."""
    quotas = [
        _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for folder in _cgroups(process, "cpu")
    ]
    # Without a limit, only the period is a number.
    return min((math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2), default=math.inf)


@cache
def _memory_quota(process: Path) -> float:
    # Past memory.high a process is not killed, but slowed almost to a halt.
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (limit for folder in _cgroups(process, "memory") for name in names for limit in _numbers(folder / name))
    return min(limits, default=math.inf)


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's cgroup and of those above it, whose limits hold too, in versions 1 and 2."""
    own = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(process / "mountinfo").splitlines():
        fields = line.split(" ")
        (root, mounted_at), (kind, _, options) = fields[3:5], fields[-3:]
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container may be shown only its own part of the tree.
            inside = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            yield from (Path(mounted_at, folder) for folder in (inside, *inside.parents))


def _numbers(path: Path) -> list[int]:
    """Those in a cgroup's file, less the `max` or -1 that stands for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
