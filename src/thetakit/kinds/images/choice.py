"""The model that a job on pictures starts from, and the size at which one without a backbone sees them."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from sklearn.base import clone

from thetakit.core.checks import check_choice
from thetakit.core.errors import InputError, warn
from thetakit.core.extras import require_torch
from thetakit.core.state import Estimator
from thetakit.evaluation.models import ModelSpec, Task
from thetakit.io.images.picture import RESIZE_RULES, Shape
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.models import MODELS, NETWORK_SIDES, PRETRAINED, USUAL_SIDE
from thetakit.kinds.images.record import ImageRequest
from thetakit.pipeline.fitting import Candidate, check_abilities
from thetakit.pipeline.options import TrainOptions
from thetakit.vision import hub
from thetakit.vision.settings import Settings, read_size

if TYPE_CHECKING:
    from thetakit.neural import ImageClassifier

_SMALLEST_SIDE_TO_EMBED = 32
_LONGEST_ASPECT = 2
# fastnet gets a trial on more pictures than these, of no more than this side, unless the time budget is shorter.
_FEWEST_FOR_FASTNET, _LARGEST_SIDE_FOR_FASTNET, _SHORTEST_BUDGET = 2000, 63, 40


def check_request(
    request: ImageRequest, options: TrainOptions, find_model: Callable[[str, Task | None], ModelSpec]
) -> None:
    """What can be refused before any file is read."""
    read_size(request.image_size, "--image-size")
    if request.resize is not None:
        check_choice("--resize rule", request.resize, RESIZE_RULES)
    if request.quality is not None:
        check_choice("--quality", request.quality, ("standard", "best"))
    for name in _flags(request):
        if name in (*options.settings, *options.search):
            raise InputError(f"The setting {name} is given twice. Use only --{name.replace('_', '-')}.")
    if options.model != "auto" and find_model(options.model, None).name != PRETRAINED and request.quality == "best":
        raise InputError(f"--quality best adds a second backbone, and {options.model} has none. Leave one of them out.")


def first_candidate(
    source: ImageSource,
    task: Task,
    class_order: list[str] | None,
    request: ImageRequest,
    options: TrainOptions,
    find_model: Callable[[str, Task | None], ModelSpec],
) -> Candidate:
    name, reason, natural = options.model, None, source.natural_shape()
    if name == "auto":
        given = [*options.settings, *options.search, *(["quality"] if request.quality == "best" else [])]
        name, reason = _automatic(len(source), natural, task, given)
        if name == "fastnet":
            require_fastnet(reason, "--model hinge")
    spec = find_model(name, task)
    estimator = _estimator(spec, task, request, options)
    check_abilities(spec, options, source.found, streamed=False)
    if name == PRETRAINED:
        if natural.channels not in (1, 3, 4):
            raise InputError(f"A backbone takes grey or colour pictures, not {natural.channels} channels. Use fastnet.")
        estimator.set_params(**_flags(request, "quality", "image_size", "resize"))
        if task == "regression":
            Settings.of(cast("ImageClassifier", estimator))
        else:
            estimator.set_params(class_order=class_order)
            # A search may supply what the other settings need.
            searched = {name: values[0] for name, values in options.search.items()}
            cast("ImageClassifier", clone(estimator).set_params(**searched)).check_settings()
    return Candidate(spec, estimator, reason)


def is_open_to_fastnet(count: int, natural: Shape, task: Task, request: ImageRequest, options: TrainOptions) -> bool:
    """Whether a trial is to settle between the backbone and a network from scratch."""
    small = math.sqrt(natural.height * natural.width) <= _LARGEST_SIDE_FOR_FASTNET
    free = options.model == "auto" and not (options.settings or options.search or _flags(request))
    has_time = options.time_budget is None or options.time_budget >= _SHORTEST_BUDGET
    many = count > _FEWEST_FOR_FASTNET
    return task == "classification" and small and many and free and has_time and options.final != "average"


def require_fastnet(reason: str, alternative: str) -> None:
    """What is installed never changes a choice. Without PyTorch, the person has to make it."""
    try:
        require_torch("That")
    except InputError as error:
        raise InputError(
            f"These pictures call for fastnet, because {reason} {error.message} To do without, give {alternative}."
        ) from None


def working_shape(model: str, natural: Shape, request: ImageRequest) -> Shape:
    """Small pictures as they are; larger ones as squares of the side that the model works at."""
    resize, side = request.resize or "crop", NETWORK_SIDES.get(model, USUAL_SIDE)
    if (size := read_size(request.image_size, "--image-size")) is not None:
        return Shape(size.height, size.width, natural.channels, resize)
    if natural.height * natural.width <= side * side and max(natural.height, natural.width) <= side * _LONGEST_ASPECT:
        return replace(natural, resize=resize)
    return Shape(side, side, natural.channels, resize)


def _flags(request: ImageRequest, *names: str) -> dict[str, object]:
    """Those that were given, of the flags that stand for a setting."""
    flags = {"augment": request.augment, "image_size": request.image_size, "resize": request.resize}
    flags["quality"] = None if request.quality == "standard" else request.quality
    return {name: flags[name] for name in names or flags if flags[name] is not None}


def _automatic(count: int, natural: Shape, task: Task, settings: Collection[str]) -> tuple[str, str]:
    """The model's name, and why. `settings` are the names that were given to --set and --search."""
    seen = f"{count:,} pictures of about {natural.width}×{natural.height} pixels"
    if task == "regression":
        return PRETRAINED, "it is the one model that fits a number to a picture."
    if natural.channels not in (1, 3, 4):
        return "fastnet", f"pretrained backbones do not take {natural.channels} channels."
    of_fastnet, of_pretrained = (set(settings) & set(MODELS[name].settings or ()) for name in ("fastnet", PRETRAINED))
    if own := sorted(of_pretrained - of_fastnet):
        return PRETRAINED, f"the setting {own[0]} is one of its own."
    if own := sorted(of_fastnet & {"size", "steps", "epochs", "batch_size", "learning_rate", "patience"}):
        return "fastnet", f"the setting {own[0]} is for a network that learns from scratch."
    if natural.channels == 4:
        return "fastnet", "pretrained backbones do not take 4 channels."
    if math.sqrt(natural.height * natural.width) < _SMALLEST_SIDE_TO_EMBED:
        return "fastnet", f"{seen} are too small for a pretrained backbone, and quick to learn from scratch."
    try:
        hub.locate(hub.DEFAULT_BACKBONE, "Give --set backbone=FOLDER with its files, or set HF_ENDPOINT to a mirror.")
    except hub.BackboneUnavailable as error:
        warn("no-backbone", f"fastnet learns from scratch, which takes far more photos to do as well. {error.message}")
        return "fastnet", "the pretrained backbone is out of reach."
    return PRETRAINED, f"what a backbone already knows is worth more than {seen} could teach from scratch."


def _estimator(spec: ModelSpec, task: Task, request: ImageRequest, options: TrainOptions) -> Estimator:
    estimator, given = spec.build(task), [*options.settings, *options.search]
    spec.check_settings(task, dict.fromkeys(given))
    known = estimator.get_params(deep=False)
    if foreign := [name for name in given if name not in known]:
        raise InputError(f"The setting {foreign[0]} applies to classes, and this is a regression. Leave it out.")
    if task == "regression" and options.threshold is not None:
        raise InputError("--threshold decides between classes, and this is a regression. Leave it out.")
    estimator.set_params(**options.settings)
    if request.augment is not None:
        from thetakit.augment import Compose

        if "augment" not in known:
            if task == "regression":
                raise InputError("--augment applies to classes, and this is a regression. Leave it out.")
            raise InputError(
                f"{spec.name} is fitted to fixed pixels and cannot use --augment. Choose a network, such as mlp."
            )
        estimator.set_params(augment=Compose(request.augment))
    return estimator
