"""Public data sets by name: downloaded once to a cache, and checked against their published checksums."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.memory import cache_folder
from thetakit.core.progress import progress, say

_TIMEOUT_SECONDS = 15
_MAX_FILE_BYTES = 500 * 10**6


@dataclass(frozen=True)
class PublicSet:
    url: str
    md5_of_file: dict[str, str]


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
    ),
}


def download(name: str) -> Path:
    """The cache folder with every file of the set. A file gets its name only once its checksum is right."""
    folder = cache_folder() / name
    base = os.environ.get("THETAKIT_MIRROR") or PUBLIC_SETS[name].url
    for file, md5 in PUBLIC_SETS[name].md5_of_file.items():
        if (folder / file).exists():
            continue
        url, partial = f"{base.rstrip('/')}/{file}", folder / f".{os.getpid()}-{file}"
        folder.mkdir(parents=True, exist_ok=True)
        say(f"Downloading {url}")
        try:
            if _fetch(url, partial) != md5:
                raise InputError(f"{url} arrived with the wrong checksum and was discarded. Try again.")
            partial.replace(folder / file)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Cannot download {url}: {getattr(error, 'reason', error)}. Get the files another way and give their "
                "folder as the data, or set THETAKIT_MIRROR to an address that has them."
            ) from None
        finally:
            partial.unlink(missing_ok=True)
    return folder


def _fetch(url: str, path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        with progress("Downloading", getattr(response, "length", None) or _MAX_FILE_BYTES) as advance:
            while file.tell() <= _MAX_FILE_BYTES and (block := response.read(1 << 20)):
                file.write(block)
                digest.update(block)
                advance(len(block))
        return digest.hexdigest()
