"""Classifying whole sequences of numbers, or short texts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from thetakit.core.checkpoints import NO_CHECKPOINTS, Checkpoints
from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, listing
from thetakit.core.seeds import generator, resolve_seed
from thetakit.core.state import Tree
from thetakit.data.sequences import Channels, Sequences, as_labels, as_sequences, is_text
from thetakit.neural._recurrent.estimator import RecurrentEstimator
from thetakit.neural._recurrent.networks import POOLINGS, SequenceNetwork, gradient_by_lag
from thetakit.neural._training.placement import to_device_of
from thetakit.neural._training.schedule import batches_an_epoch
from thetakit.neural._training.session import torch_session
from thetakit.neural.preprocessing import Vocabulary, encoder_from_state

_USUAL_EPOCHS, _MOST_EPOCHS = 30, 200
_FEWEST_STEPS, _MOST_STEPS = 400, 20_000
_USUAL_NOISE = 0.4
_SMOOTHING = 0.1
_PREDICTION_BATCH = 256
# On fewer validation sequences accuracy is too coarse to pick an epoch, and the loss does it.
_FEWEST_FOR_ACCURACY = 200
_GRADIENT_SAMPLES, _GRADIENT_STEPS = 32, 1000


class SequenceClassifier(ClassifierMixin, RecurrentEstimator):
    """An RNN, GRU or LSTM that gives each sequence one class.

    X is a list of arrays (steps, channels) of any lengths, an array (sequences, steps, channels) or (sequences, steps),
    or a list of texts. NaN is a missing value, or padding at a sequence's end. Scaling and padding are done here.

    model: "gru", "rnn" or "lstm". `reset_after` gives the GRU torch's form.
    pooling: what the output layer reads: the "last" state, the states' "mean" or "max", or "all" three.
    noise: added to the standardised channels in training; by default 0.4. Not for texts.
    tokens: "character", "word" or "auto". Only for texts.
    letter_case: "keep", "ignore", or "auto", which keeps it where the texts show that it matters. Only for texts.
    clip: the largest norm of the gradient, or None.
    epochs: by default 30; up to 200 on little data, and fewer past 20,000 steps or once validation stops improving.
    time_budget: seconds for `fit`. `repeat_` holds the `max_steps` that gives the same model without a clock.
    device: where to train: "cpu", "cuda", "mps", or "auto" for CUDA if there is any. Prediction is on the CPU.

    After `fit`, `encoder_` turns sequences into what the torch module `network_` reads.
    """

    saved_attributes = (*RecurrentEstimator.saved_attributes, "classes_", "output_of_class_", "gradients_")

    def __init__(
        self,
        model: str = "gru",
        *,
        hidden_size: int = 64,
        num_layers: int = 1,
        bidirectional: bool = True,
        reset_after: bool = False,
        pooling: str = "all",
        dropout: float = 0.2,
        noise: float | None = None,
        tokens: str = "auto",
        letter_case: str = "auto",
        clip: float | None = 1.0,
        learning_rate: float = 0.01,
        weight_decay: float = 0.05,
        batch_size: int = 32,
        epochs: int | None = None,
        max_steps: int | None = None,
        time_budget: float | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bidirectional = bidirectional
        self.reset_after = reset_after
        self.pooling = pooling
        self.dropout = dropout
        self.noise = noise
        self.tokens = tokens
        self.letter_case = letter_case
        self.clip = clip
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.max_steps = max_steps
        self.time_budget = time_budget
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Sequences,
        y: ArrayLike,
        X_val: Sequences | None = None,
        y_val: ArrayLike | None = None,
        *,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Self:
        """With validation data, the weights of the best epoch are kept."""
        deadline, seed, sequences = self._deadline(), resolve_seed(self.random_state), as_sequences(X)
        self._check_settings()
        self._check_settings_for(text := is_text(sequences))
        labels = as_labels(y, len(sequences))
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {listing(self.classes_)}. Add sequences of another.")
        # Numbered by first appearance, so that the fit does not depend on what the classes are called.
        codes, met = pd.factorize(labels)
        self.output_of_class_ = pd.Index(met).get_indexer(self.classes_)
        self.encoder_ = (
            Vocabulary.fit(sequences, codes, self.tokens, self.letter_case) if text else Channels.fit(sequences)
        )
        inputs, targets = self._encode(sequences), torch.from_numpy(codes)
        held = None if X_val is None else self._validation_set(X_val, y_val, met)
        lengths = np.array([len(sequence) for sequence in inputs])
        cuts = _cuts(np.sort(lengths), self.batch_size, self._steps_a_batch())
        noise = 0 if text else _USUAL_NOISE if self.noise is None else self.noise

        def batches(epoch: int) -> list[np.ndarray]:
            # Lengths are blurred, so that a batch holds other neighbours each epoch.
            rng = generator(seed, "shuffle", epoch)
            groups = np.split(np.argsort(lengths * rng.uniform(1, 1.5, len(lengths))), cuts)
            return [groups[at] for at in rng.permutation(len(groups))]

        def loss(rows: np.ndarray, epoch: int) -> Tensor:
            batch, steps = _padded([inputs[row] for row in rows])
            scores = self.network_(batch + noise * torch.randn_like(batch) if noise else batch, steps)
            return cross_entropy(scores, to_device_of(scores, targets[rows]), label_smoothing=_SMOOTHING)

        def validate() -> dict[str, float]:
            assert held is not None
            scores, truth = self._scores(held[0]), held[1]
            result = {"loss": cross_entropy(scores, truth, label_smoothing=_SMOOTHING).item()}
            if len(truth) >= _FEWEST_FOR_ACCURACY:
                result["accuracy"] = (scores.argmax(dim=1) == truth).double().mean().item()
            return result

        with torch_session(seed):
            self._start_network(int(np.quantile(lengths, 0.9)))
            before = self._gradient_by_lag(inputs)
            self._train(
                batches,
                loss,
                validate if held else None,
                validation_steps=max(len(held[0]) / self.batch_size, 1) / 3 if held else 0,
                usual_steps=_usual_steps(len(cuts) + 1),
                patience=10 if held and len(held[0]) >= _FEWEST_FOR_ACCURACY else None,
                deadline=deadline,
                checkpoints=checkpoints,
            )
            self.gradients_ = {"before": before, "after": self._gradient_by_lag(inputs)}
        return self

    def predict_proba(self, X: Sequences) -> np.ndarray:
        check_is_fitted(self)
        inputs = self._encode(as_sequences(X))
        with torch_session(), torch.no_grad():
            return softmax(self._scores(inputs).double().numpy()[:, self.output_of_class_], axis=1)

    def predict(self, X: Sequences) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _check_settings_for(self, text: bool) -> None:
        check_choice("pooling", self.pooling, POOLINGS)
        check_choice("kind of tokens", self.tokens, ("auto", "character", "word"))
        check_number("noise", self.noise, at_least=0, optional=True)
        if text and self.noise:
            raise InputError("noise applies to sequences of numbers, and these are texts. Leave it out.")
        check_choice("letter_case", self.letter_case, ("auto", "keep", "ignore"))
        for name, value in (("tokens", self.tokens), ("letter_case", self.letter_case)):
            if not text and value != "auto":
                raise InputError(f"{name} applies to texts, and these sequences are numbers. Leave it out.")

    def _validation_set(self, X: Sequences, y: ArrayLike | None, met: np.ndarray) -> tuple[list[Tensor], Tensor] | None:
        sequences = as_sequences(X, "Validation sequence {}".format)
        codes = pd.Index(met).get_indexer(as_labels(y, len(sequences)))
        known = codes >= 0
        return (self._encode(sequences[known]), torch.from_numpy(codes[known])) if known.any() else None

    def _encode(self, sequences: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(sequence) for sequence in self.encoder_.encode(sequences)]

    def _scores(self, inputs: list[Tensor]) -> Tensor:
        lengths = np.array([len(sequence) for sequence in inputs])
        order = np.argsort(lengths, kind="stable")
        groups = np.split(order, _cuts(lengths[order], _PREDICTION_BATCH, self._steps_a_batch()))
        scores = torch.cat([self.network_(*_padded([inputs[row] for row in rows])) for rows in groups])
        return scores[np.argsort(order)]

    def _gradient_by_lag(self, inputs: list[Tensor]) -> np.ndarray:
        spaced = inputs[:: -(-len(inputs) // _GRADIENT_SAMPLES)]
        batch, lengths = _padded([sequence[-_GRADIENT_STEPS:] for sequence in spaced])
        return gradient_by_lag(self.network_.cell, self.network_.embedding(batch), lengths)

    def _build_network(self) -> SequenceNetwork:
        if isinstance(self.encoder_, Vocabulary):
            features, tokens = self.hidden_size, len(self.encoder_.tokens) + 1
        else:
            features, tokens = len(self.encoder_.mean), None
        return SequenceNetwork(self._cell(features), len(self.classes_), self.pooling, self.dropout, tokens)

    def saved_state(self) -> Tree:
        return super().saved_state() | {"encoder_": self.encoder_.state()}

    def restore_state(self, state: Tree) -> None:
        self.encoder_ = encoder_from_state(state["encoder_"])
        super().restore_state(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _usual_steps(steps_an_epoch: int) -> int:
    return min(max(_USUAL_EPOCHS * steps_an_epoch, _FEWEST_STEPS), _MOST_EPOCHS * steps_an_epoch, _MOST_STEPS)


def _padded(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return pad_sequence(list(sequences)), torch.tensor([len(sequence) for sequence in sequences])


def _cuts(lengths: np.ndarray, batch_size: int, most_steps: int) -> list[int]:
    """Where to cut sequences, sorted by length, into even batches; long ones go in smaller batches to bound memory."""
    cuts: list[int] = []
    for rows in np.array_split(np.arange(len(lengths)), batches_an_epoch(len(lengths), batch_size)):
        cuts += rows[:: max(most_steps // lengths[rows[-1]], 1)].tolist()
    return cuts[1:]
