"""CIFAR-10's binary and Python batches."""

import io
import pickle
import pickletools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from thetakit.core.errors import InputError
from thetakit.core.exhaustion import raise_if_out_of_memory
from thetakit.data.dataset import TEST, TRAIN
from thetakit.io.images.source import ImageSource, check_pixel_bytes, from_arrays

BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_META_NAMES = ("batches.meta.txt", "batches.meta")
_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_IMAGE_BYTES = 3 * 32 * 32


def read_cifar(path: Path) -> ImageSource:
    """`path` is a folder of batches, or one batch."""
    classes, batches = np.array(_CLASSES, object), {}
    for name, content in _files(path):
        try:
            if name in _META_NAMES:
                classes = np.array(_class_names(name, content), object)
            else:
                batches[name.removesuffix(".bin")] = (_binary if name.endswith(".bin") else _pickled)(content)
        # A damaged pickle can raise nearly any error.
        except Exception as error:
            raise_if_out_of_memory(error)
            raise InputError(f"{name} in {path} is not a CIFAR-10 file: {error}. Download it again.") from None
    blocks = []
    for name, (planes, codes) in sorted(batches.items()):
        if not len(codes) or codes.min() < 0 or codes.max() >= len(classes):
            raise InputError(f"{name} in {path} is empty or has labels outside 0-{len(classes) - 1}. Get it again.")
        pixels = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        blocks.append((TEST if name.startswith("test") else TRAIN, pixels, classes[codes]))
    return from_arrays(path, blocks)


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each batch and of the list of classes."""
    candidates = path.iterdir() if path.is_dir() else [path, *(path.with_name(name) for name in _META_NAMES)]
    files = [file for file in candidates if _wanted(file.name) and file.is_file()]
    check_pixel_bytes(path, sum(file.stat().st_size for file in files))
    yield from ((file.name, file.read_bytes()) for file in files)


def _wanted(name: str) -> bool:
    return name in _META_NAMES or BATCH_NAME.fullmatch(name) is not None


def _binary(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    if len(content) % (1 + _IMAGE_BYTES):
        raise ValueError(f"its {len(content):,} bytes are not a whole number of images")
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
    return records[:, 1:], records[:, 0]


def _pickled(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    batch = _load_inert(content)
    planes, labels = batch["data"].values(), batch["labels"]
    if planes.dtype != np.uint8:
        raise ValueError("its pixels are not bytes")
    codes = labels.values() if isinstance(labels, _InertArray) else np.array(labels, int)
    return planes.reshape(len(codes), _IMAGE_BYTES), codes


def _class_names(name: str, content: bytes) -> list[str]:
    names = content.splitlines() if name.endswith(".txt") else _load_inert(content)["label_names"]
    return [_text(name).strip() for name in names if name.strip()]


def _load_inert(content: bytes) -> dict[str, Any]:
    # The unpickler reserves memory for any length or index that a damaged file states. This walk checks them first.
    for operation, argument, _ in pickletools.genops(content):
        if operation.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
            raise ValueError("it is damaged")
    return {_text(key): value for key, value in _InertUnpickler(io.BytesIO(content), encoding="bytes").load().items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _Inert:
    """Stands in for a class that a pickle names, and only remembers what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertArray(_Inert):
    def values(self) -> np.ndarray:
        if self.state is None:
            content, dtype, shape, order = self.arguments[:4]
        else:
            _, shape, dtype, fortran, content = self.state
            order = "F" if fortran else "C"
        code = _text(dtype.state[1]) + _text(dtype.arguments[0])
        if not re.fullmatch(r"[<>|=][ui][1248]", code):
            raise ValueError("it holds an array of something other than whole numbers")
        return np.frombuffer(content, code).reshape(shape, order=order)


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing: the few names that an array needs get stand-ins, and any other is refused."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Inert if name == "dtype" else _InertArray
        if (module, name) == ("_codecs", "encode"):
            return lambda text, encoding: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")
