"""What a process is told when it starts: its place in torchrun's job, and its limits."""

import os
import socket
import sys
from ipaddress import ip_address


def launched() -> tuple[int, int]:
    """This process's rank and the number of ranks, as torchrun set them."""
    if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))


def memory_limits() -> list[int]:
    """Those that `ulimit` set, in bytes."""
    if sys.platform == "win32":
        return []
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def on_this_host() -> tuple[int, int]:
    """This process's number among the job's processes on its host, and their count."""
    if launched()[1] == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def hidden_from_other_hosts() -> bool:
    """Whether gloo, which listens where this host's own name leads, would be out of the other hosts' reach."""
    if on_this_host()[1] == launched()[1] or os.environ.get("GLOO_SOCKET_IFNAME"):
        return False
    return _leads_to_loopback(socket.gethostname()) and not _leads_to_loopback(os.environ["MASTER_ADDR"])


def _leads_to_loopback(host: str) -> bool:
    try:
        address = socket.getaddrinfo(host, None)[0][4][0]
    except socket.gaierror:
        # Gloo falls back on loopback then.
        return True
    return ip_address(address).is_loopback


def shorten_spinning() -> None:
    """Idle threads give their core up soon. For a process that is thetakit's own, before it loads the libraries."""
    # 2^16 processor cycles, where the default is 2^28.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if "OMP_WAIT_POLICY" not in os.environ:
        # Milliseconds instead of 200, on macOS and Windows.
        os.environ.setdefault("KMP_BLOCKTIME", "1")
