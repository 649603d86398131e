"""What torchrun tells a process about its job."""

import os


def launched() -> tuple[int, int]:
    """This process's rank and the number of ranks, as torchrun set them."""
    if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))


def on_this_host() -> tuple[int, int]:
    """This process's number among the job's processes on its host, and their count."""
    if launched()[1] == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
