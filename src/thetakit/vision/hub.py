"""Finding a backbone's files: in a local folder, in Hugging Face's cache, or on the hub."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.progress import say

DEFAULT_BACKBONE = "facebook/dinov2-small"
CONFIG, WEIGHTS = "config.json", "model.safetensors"

# So that a change on the hub changes nobody's results.
_PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
_LONGEST_WAIT = 15
_ONE_DOWNLOAD = threading.Lock()
_ALTERNATIVES = (
    f"Give --set backbone=FOLDER with {CONFIG} and {WEIGHTS} copied from another machine, set HF_ENDPOINT to a mirror, "
    "or train from scratch with --model fastnet."
)


def locate(name: str, alternatives: str = _ALTERNATIVES) -> Path:
    """The folder that holds the config and weights of `name`: a folder, a repository, or a timm model."""
    if (folder := Path(name).expanduser()).is_dir():
        if missing := [file for file in (CONFIG, WEIGHTS) if not (folder / file).is_file()]:
            raise InputError(f"The backbone folder {name} has no {missing[0]}. It needs {CONFIG} and {WEIGHTS}.")
        return folder
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError, RepositoryNotFoundError

    repository = name if "/" in name else _timm_repository(name)
    revision = _PINNED_REVISIONS.get(repository)
    try:
        cached = [try_to_load_from_cache(repository, file, revision=revision) for file in (CONFIG, WEIGHTS)]
    except HFValidationError:
        raise InputError(f"The backbone {name} is neither a folder nor the name of a model.") from None
    if isinstance(cached[0], str) and isinstance(cached[1], str):
        return Path(cached[0]).parent
    try:
        # The download itself would go on retrying for a long time.
        address = hf_hub_url(repository, CONFIG, revision=revision)
        get_hf_file_metadata(address, timeout=min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT))
        say(f"Downloading {repository}. It is kept for next time.")
        with _all_from_the_mirror():
            config, _ = (hf_hub_download(repository, file, revision=revision) for file in (CONFIG, WEIGHTS))
    except Exception as error:  # Which HTTP library raises it depends on the version of huggingface_hub.
        cause = str(error).strip().partition("\n")[0].partition(" (Request ID")[0][:160] or type(error).__name__
        absent = isinstance(error, RepositoryNotFoundError | RemoteEntryNotFoundError)
        if absent and repository != DEFAULT_BACKBONE and not _has_mirror():
            alternatives = f"Check the name: it must be a model that you may read, with {CONFIG} and {WEIGHTS}."
        raise InputError(f"Cannot get the backbone {repository} from Hugging Face ({cause}). {alternatives}") from None
    return Path(config).parent


def named_architecture(name: str) -> str | None:
    """That of a timm name. Its repository may name another: the QuickGELU models share those of the plain ones."""
    return None if "/" in name or Path(name).expanduser().is_dir() else name.partition(".")[0]


def _has_mirror() -> bool:
    return bool(os.environ.get("HF_ENDPOINT"))


@contextmanager
def _all_from_the_mirror() -> Iterator[None]:
    """Xet would fetch the weights from the hub's own storage, which those who need a mirror cannot reach."""
    from huggingface_hub import constants

    with _ONE_DOWNLOAD:
        disabled = constants.HF_HUB_DISABLE_XET
        constants.HF_HUB_DISABLE_XET = disabled or _has_mirror()
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_XET = disabled


def _timm_repository(name: str) -> str:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # A tag that this version of timm does not know.
        config = None
    if config is not None and config.hf_hub_id:
        return config.hf_hub_id
    if "." in name:
        return f"timm/{name}"
    raise InputError(
        f"The backbone {name} is neither a folder nor a timm model with weights. "
        f"Try {DEFAULT_BACKBONE} or resnet18.a1_in1k."
    )
