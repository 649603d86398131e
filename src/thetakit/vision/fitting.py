"""From pictures to a fitted model: choose how the backbones see them, embed them, and fit the heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from thetakit.core import ranks
from thetakit.core.errors import InputError
from thetakit.core.progress import say
from thetakit.core.state import Tree
from thetakit.io.images.lazy import lazy_pictures, pixels_of
from thetakit.vision import hub
from thetakit.vision.attention_head import AttentionFit, fit_attention
from thetakit.vision.budget import affordable_rows, affordable_shape
from thetakit.vision.embedding import Embedding, View, embedding_device
from thetakit.vision.encoder import load_encoder
from thetakit.vision.framing import PictureSet, asked_shape, shapes_by_cost
from thetakit.vision.heads import Heads, fit_heads
from thetakit.vision.iterative_head import Loss
from thetakit.vision.layout import Layout
from thetakit.vision.model import PretrainedModel, safe_lead
from thetakit.vision.pooled_head import MOST_ROWS_FOR_KERNEL, ROWS_FOR_WEIGHTS, group_weights
from thetakit.vision.problem import Problem
from thetakit.vision.settings import Settings

if TYPE_CHECKING:
    from thetakit.augment import Compose

# The memory for tokens and for pooled features. With more pictures, the attention head learns from a sample of them,
# and the pooled head reads only its strongest groups.
_MOST_TOKEN_BYTES, _MOST_POOLED_BYTES = 300_000_000, 400_000_000
# Of a large set, whose ridge regression takes time in proportion to their square.
_MOST_FEATURES = 3072
# The attention head's size and time grow with the outputs.
_MOST_OUTPUTS_FOR_ATTENTION = 200
_AUGMENTED_COPIES = 2
_FEWEST_FOR_SPREAD, _PICTURES_FOR_SPREAD = 10, 256


@dataclass(frozen=True, eq=False)
class PretrainedFit:
    model: PretrainedModel
    # N × outputs scores for the given pictures, each from heads that did not see it. NaN where there are none.
    held_out: np.ndarray
    alpha: float
    attention_share: float
    # How many training pictures `max_pictures` and the time budget left.
    pictures_used: int

    def repeat(self, settings: Settings, pictures_given: int) -> Tree:
        """The settings that give the same model again without a clock."""
        shape = self.model.shape
        size = {} if settings.views else {"image_size": f"{shape.width}x{shape.height}"}
        return size | ({"max_pictures": self.pictures_used} if self.pictures_used < pictures_given else {})


def chosen_embeddings(
    settings: Settings, pictures: np.ndarray, outputs: int, like: PictureSet | None = None
) -> list[Embedding]:
    """For the lazy `pictures`, which are `like` that set. Every rank must call it."""
    encoder, device = load_encoder(settings.backbone), embedding_device(settings.device)
    others = []
    if settings.quality == "best":
        second = load_encoder(hub.SECOND_BACKBONE)
        others.append(Embedding(second, View(asked_shape(second.layout, None, settings.resize)), device))
    if settings.views is not None:
        _check_views(settings.views, encoder.layout)
        views = list(settings.views)
    elif settings.size is not None:
        views = [View(asked_shape(encoder.layout, settings.size, settings.resize))]
    else:
        shapes = shapes_by_cost(encoder.layout, like or PictureSet.of(pictures), settings.resize)
        choices = [Embedding(encoder, View(shape), device) for shape in shapes]
        views = [affordable_shape(choices, pictures, outputs, settings.time_budget).view]
    return [*(Embedding(encoder, view, device) for view in views), *others]


def fit_pretrained(
    embeddings: Sequence[Embedding],
    pictures: np.ndarray,
    problem: Problem,
    settings: Settings,
    started: float,
    *,
    loss: Loss | None = None,
    augment: "Compose | None" = None,
    attend: bool = True,
) -> PretrainedFit:
    """`pictures` are lazy, one for each row of the problem. `started` is on the clock of time.perf_counter."""
    order = problem.in_random_order(problem.rows)[: settings.max_pictures]
    if settings.time_budget is not None:
        order = affordable_rows(embeddings, pictures, order, problem, settings.time_budget, started)
    if len(order) < len(problem.rows):
        say(f"The heads learn from {len(order):,} of the {len(problem.rows):,} training pictures.")
    held_out = np.full((len(pictures), problem.outputs), np.nan)
    used = np.union1d(order, problem.validation_rows)
    pictures, problem = pictures[used], problem.restricted_to(used)
    if augment is not None:
        pictures = np.concatenate([pictures, _changed_copies(embeddings[0].view, pictures, problem, augment)])
        problem = problem.with_copies(_AUGMENTED_COPIES)

    attended = _attended(embeddings) if attend and problem.outputs <= _MOST_OUTPUTS_FOR_ATTENTION else None
    attention = None if attended is None else _attention(embeddings[attended], pictures, problem)
    widths = np.concatenate([embedding.widths for embedding in embeddings])
    groups = _affordable_groups(embeddings, widths, pictures, problem)
    columns = np.repeat(groups, widths)
    pooled = _pooled(embeddings, pictures, columns)
    heads = fit_heads(problem, pooled, widths[groups].tolist(), attention, loss, settings.alpha)
    # Rounding may differ between hosts, and every rank must go on with the same model.
    heads = ranks.broadcast(heads)

    held_out[used] = heads.held_out[: len(used)]
    weights, centre = np.zeros((problem.outputs, 1 + len(columns))), np.zeros(len(columns), np.float32)
    weights[:, np.r_[True, columns]], centre[columns] = heads.weights, pooled.mean(axis=0, dtype=float)
    model = PretrainedModel(
        tuple(embeddings),
        weights,
        pictures[0].decoding,
        problem.task,
        heads.attention,
        attended or 0,
        centre,
        safe_lead(problem.task, _typical_scores(heads, pooled)),
    )
    return PretrainedFit(model, held_out, heads.alpha, heads.attention_share, len(order))


def _check_views(views: Sequence[View], layout: Layout) -> None:
    if layout.family == "siglip":
        raise InputError(f"SigLIP takes only {layout.side}×{layout.side} pixels. Leave out views.")
    patch = layout.sizes.patch if layout.family == "dinov2" else 1
    for view in views:
        if view.shape.width % patch or view.shape.height % patch:
            raise InputError(f"views must be widths and heights in multiples of {patch}, and {view} is not.")


def _attended(embeddings: Sequence[Embedding]) -> int | None:
    """The place of the embedding with the most patches, if any has tokens."""
    place = int(np.argmax([embedding.token_bytes for embedding in embeddings]))
    return place if embeddings[place].token_bytes else None


def _attention(embedding: Embedding, pictures: np.ndarray, problem: Problem) -> AttentionFit:
    """It learns from as many tokens as may be held. Those of other pictures only pass by, to be scored."""
    # In plain proportion, a sample would leave a rare defect too few examples.
    rows = problem.sample(_MOST_TOKEN_BYTES // embedding.token_bytes, power=0.5)
    tokens = embedding.shared(pictures[rows], tokens=True, columns=np.s_[:0]).tokens
    assert tokens is not None
    fit = fit_attention(tokens, problem, rows)
    del tokens

    def out_of_fold(others: np.ndarray) -> np.ndarray:
        rounds = embedding.rounds(pictures[others], tokens=True)
        return np.concatenate([fit.out_of_fold(cast(np.ndarray, part.tokens), others[span]) for span, part in rounds])

    if problem.folds and len(others := np.setdiff1d(np.arange(len(pictures) - problem.copies), rows)):
        fit.held_out[others] = ranks.map_shares(out_of_fold, others)
    return fit


def _pooled(embeddings: Sequence[Embedding], pictures: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those `columns` of all embeddings' features, side by side."""
    of_each = np.split(columns, np.cumsum([sum(embedding.widths) for embedding in embeddings])[:-1])
    parts = [
        each.shared(pictures, columns=its).pooled for each, its in zip(embeddings, of_each, strict=True) if its.any()
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _affordable_groups(
    embeddings: Sequence[Embedding], widths: np.ndarray, pictures: np.ndarray, problem: Problem
) -> np.ndarray:
    """Which groups of features the pooled head reads: all, or for a large set those that weigh most on a sample."""
    most = min(_MOST_FEATURES, _MOST_POOLED_BYTES // (2 * len(pictures)))
    if len(pictures) <= MOST_ROWS_FOR_KERNEL or widths.sum() <= most:
        return np.ones(len(widths), bool)
    rows = problem.sample(ROWS_FOR_WEIGHTS)
    sample = _pooled(embeddings, pictures[rows], np.ones(widths.sum(), bool))
    strongest = np.argsort(-ranks.broadcast(group_weights(sample, widths.tolist(), problem.restricted_to(rows))))
    count = max(1, np.searchsorted(np.cumsum(widths[strongest]), most, side="right"))
    return np.isin(np.arange(len(widths)), strongest[:count])


def _typical_scores(heads: Heads, pooled: np.ndarray) -> np.ndarray:
    """The held-out ones. Without folds, those of the pooled head alone stand in."""
    scored = heads.held_out[np.isfinite(heads.held_out[:, 0])]
    if len(scored) >= _FEWEST_FOR_SPREAD:
        return scored
    return (
        pooled[:: len(pooled) // _PICTURES_FOR_SPREAD + 1]
        @ heads.weights[:, 1:].T
        / max(1 - heads.attention_share, 0.1)
    )


def _changed_copies(view: View, pictures: np.ndarray, problem: Problem, compose: "Compose") -> np.ndarray:
    """Of the training pictures, as lazy ones."""
    rows, copies = problem.rows, []
    pixels = pixels_of(pictures[rows], view.shape)
    for copy in range(_AUGMENTED_COPIES):
        changed, labels = compose(pixels, problem.targets[rows], epoch=copy, indices=rows, num_classes=problem.outputs)
        if changed.dtype != np.uint8:
            raise InputError("The network normalises its own input. Leave normalisation out of the augmentation.")
        if labels.dtype.kind == "f":
            raise InputError(
                "The head on a frozen backbone cannot learn from Mixup or CutMix. Add --set fine_tune=true."
            )
        copies.append(lazy_pictures(changed))
    return np.concatenate(copies)
