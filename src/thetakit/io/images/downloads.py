"""Public data sets by name: downloaded once to a cache, and checked against their published checksums."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import MOVE_THE_CACHE, is_disk_full, writing_to
from thetakit.core.memory import cache_folder
from thetakit.core.progress import progress, say
from thetakit.core.scratch import remove_abandoned, scratch_folder

_TIMEOUT_SECONDS = 15
_MAX_FILE_BYTES, _CHUNK_BYTES = 500 * 10**6, 2**20


@dataclass(frozen=True)
class PublicSet:
    url: str
    md5_of_file: dict[str, str]
    # Where the files only number them.
    classes: tuple[str, ...] | None = None


PUBLIC_SETS = {
    "cifar10": PublicSet(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "fashion-mnist": PublicSet(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}


def download(name: str) -> Path:
    """The cache folder with every file of the set. A file gets its name only once its checksum is right."""
    folder = cache_folder() / name
    base = os.environ.get("THETAKIT_MIRROR") or PUBLIC_SETS[name].url
    for file, md5 in PUBLIC_SETS[name].md5_of_file.items():
        if (folder / file).exists():
            continue
        if not base.startswith(("http://", "https://")):
            raise InputError(
                f"THETAKIT_MIRROR is {base!r}, and must start with https:// or http://. "
                "If the files are in a folder, give that folder as the data."
            )
        with writing_to(folder, MOVE_THE_CACHE):
            _fetch(f"{base.rstrip('/')}/{file}", md5, folder / file)
    return folder


def _fetch(url: str, md5: str, path: Path) -> None:
    import pooch

    say(f"Downloading {url}")
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(path.parent)
        with progress("Downloading", 1) as advance, scratch_folder(path.parent) as scratch:
            downloader = pooch.HTTPDownloader(_Bar(url, advance), _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
            pooch.retrieve(url, f"md5:{md5}", path.name, scratch, downloader=downloader)
            (scratch / path.name).replace(path)
    except InputError:
        raise
    # Every error of requests is an OSError, and some are ValueErrors too.
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"Cannot download {url}: {error}. Get the files another way and give their folder as the data, "
            "or set THETAKIT_MIRROR to an address that has them."
        ) from None
    except ValueError:
        raise InputError(f"{url} arrived with the wrong checksum and was discarded. Try again.") from None
    finally:
        logger.setLevel(level)


@dataclass
class _Bar:
    """What pooch asks of a progress bar. It also ends a download that goes on past the limit."""

    url: str
    advance: Callable[..., None]
    total: int = 0
    done: int = 0

    def update(self, amount: int) -> None:
        self.done += amount
        if self.done > _MAX_FILE_BYTES:
            raise InputError(
                f"{self.url} is larger than the limit of {_MAX_FILE_BYTES / 1e6:g} MB. Check THETAKIT_MIRROR."
            )
        self.advance(amount / (self.total or _MAX_FILE_BYTES))

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
