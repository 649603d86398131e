"""Finding a backbone's files: in a local folder, in Hugging Face's cache, or on the hub."""

from pathlib import Path

from thetakit.core.errors import InputError
from thetakit.core.progress import say

DEFAULT_BACKBONE = "facebook/dinov2-small"
CONFIG, WEIGHTS = "config.json", "model.safetensors"

# So that a change on the hub changes nobody's results.
_PINNED_REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
_LONGEST_WAIT = 15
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
    from huggingface_hub.errors import HFValidationError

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
        config, _ = (hf_hub_download(repository, file, revision=revision) for file in (CONFIG, WEIGHTS))
    except Exception as error:  # Which HTTP library raises it depends on the version of huggingface_hub.
        cause = str(error).strip().partition("\n")[0].partition(" (Request ID")[0][:160] or type(error).__name__
        raise InputError(f"Cannot get the backbone {repository} from Hugging Face ({cause}). {alternatives}") from None
    return Path(config).parent


def _timm_repository(name: str) -> str:
    if "." in name:
        return f"timm/{name}"
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config is None or not config.hf_hub_id:
        raise InputError(
            f"The backbone {name} is neither a folder nor a timm model with weights. "
            f"Try {DEFAULT_BACKBONE} or resnet18.a1_in1k."
        )
    return config.hf_hub_id
