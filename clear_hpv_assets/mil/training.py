"""Training one backbone on one fold."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.hardware import best_device
from clear_hpv_assets.mil.backbone import Backbone, cross_entropy
from clear_hpv_assets.mil.backbones import build
from clear_hpv_assets.mil.backbones.additive import Additive
from clear_hpv_assets.mil.bags import check_bag
from clear_hpv_assets.mil.batched import train_in_batches
from clear_hpv_assets.mil.dropout import SeededDropout
from clear_hpv_assets.mil.sampling import TileSampler
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.stopping import should_stop

Labels = Sequence[bool] | np.ndarray

_SCALE_TILES = 64


@dataclass(frozen=True)
class TrainingRun:
    model: Backbone
    """With the weights of `best_epoch`."""
    train_losses: list[float]
    val_losses: list[float]
    """Empty for `additive`, which learns from the validation slides too."""
    best_epoch: int
    """The index of the lowest validation loss, or else of the last epoch."""


def train(
    name: str,
    train_bags: Sequence[np.ndarray],
    train_labels: Labels,
    val_bags: Sequence[np.ndarray],
    val_labels: Labels,
    settings: TrainingSettings,
    seed: int,
) -> TrainingRun:
    """Train the backbone `name`, one slide a step, until the validation loss stops falling.

    Bags are (N, D) arrays, and a label is true for the positive class. All randomness comes from
    `seed`, so one machine gives the same model each time, whatever else runs in the process.
    """
    train_classes, val_classes = _classes(train_bags, train_labels), _classes(val_bags, val_labels)
    if set(train_classes) != {0, 1} or not val_classes:
        raise UserError(
            f"A fold has {sum(train_classes)} positive slides among {len(train_classes)} for "
            f"training, and {len(val_classes)} for validation. It needs both classes and a "
            "validation slide: add patients, or use fewer folds."
        )
    model = build(name, train_bags[0].shape[-1], settings)
    for bag in (*train_bags, *val_bags):
        check_bag(bag, model.in_features)

    rng = np.random.default_rng(seed)
    _initialise(model, rng)
    model.to(best_device())
    if isinstance(model, Additive):
        losses = train_in_batches(model, [*train_bags, *val_bags], train_classes + val_classes, rng)
        model.zero_grad()
        return TrainingRun(model.eval(), losses, [], len(losses) - 1)
    model.input_scale = 1 / _typical_value(train_bags)
    epochs = _epochs(model, train_bags, train_classes, rng)
    train_losses: list[float] = []
    val_losses: list[float] = []
    with _denormals_flushed():
        while not should_stop(val_losses, settings):
            train_losses.append(next(epochs))
            val_losses.append(_validation_loss(model, val_bags, val_classes))
            if not math.isfinite(train_losses[-1] + val_losses[-1]):
                raise UserError(
                    f"The loss of {name} is not finite in epoch {len(val_losses)}. Check that the "
                    f"features are finite, or lower learning_rate ({settings.learning_rate})."
                )
            if np.argmin(val_losses) == len(val_losses) - 1:
                best_weights = {key: value.clone() for key, value in model.state_dict().items()}
    best_weights["projection.weight"] *= model.input_scale
    model.input_scale = 1.0
    model.load_state_dict(best_weights)
    model.zero_grad()
    return TrainingRun(model.eval(), train_losses, val_losses, int(np.argmin(val_losses)))


def _classes(bags: Sequence[np.ndarray], labels: Labels) -> list[int]:
    if len(bags) != len(labels) or not set(labels) <= {False, True}:
        raise ValueError(f"Each of the {len(bags)} bags needs one label, true or false.")
    return [int(label) for label in labels]


def _typical_value(bags: Sequence[np.ndarray]) -> float:
    """The root mean square of the median slide's features.

    Initial weights, Adam's steps and weight decay all suit values near 1, and an encoder's unit is
    arbitrary.
    """
    few = (bag[:: -(-len(bag) // _SCALE_TILES)].astype(np.float64) for bag in bags)
    typical = float(np.median([np.sqrt(np.mean(tiles**2)) for tiles in few]))
    return typical if 0 < typical < math.inf else 1.0


def _initialise(model: Backbone, rng: np.random.Generator) -> None:
    """Draw torch's default initial weights again, from `rng` in place of the global generator."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            bound = layer.weight[0].numel() ** -0.5
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, -bound, bound, generator)
        elif isinstance(layer, nn.Embedding):
            nn.init.normal_(layer.weight, generator=generator)


def _epochs(
    model: Backbone, bags: Sequence[np.ndarray], classes: list[int], rng: np.random.Generator
) -> Iterator[float]:
    """Train for one more epoch each time, and yield its mean loss."""
    rate, decay = model.settings.learning_rate, model.settings.weight_decay
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    dropout = SeededDropout(rng)
    samplers = [TileSampler(bag, model.settings.tiles_per_step, rng) for bag in bags]
    even_chances = 0.5 / np.bincount(classes)[classes]
    while True:
        total = torch.zeros((), device=model.device)
        for slide in rng.choice(len(bags), len(bags), p=even_chances):
            tiles, log_counts = samplers[slide].draw(model.device)
            h = dropout(model.project(tiles), model.settings.dropout)
            pooled = model.pool(h, dropout, log_counts)
            loss = model.loss(h, pooled, classes[slide])
            optimiser.zero_grad()
            loss.backward()
            # The other class's instance head takes no part, but its momentum and decay go on.
            for parameter in model.parameters():
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            optimiser.step()
            samplers[slide].remember(pooled.log_attention)
            total += loss.detach()
        yield float(total) / len(bags)


@torch.no_grad()
def _validation_loss(model: Backbone, bags: Sequence[np.ndarray], classes: list[int]) -> float:
    """Each class weighs the same, as in training. Or calling all negative would look learned."""
    losses = [
        cross_entropy(model.pool(model.project_in_blocks(bag)), label)
        for bag, label in zip(bags, classes, strict=True)
    ]
    return float(
        np.average(torch.stack(losses).tolist(), weights=1 / np.bincount(classes)[classes])
    )


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Weight decay drives unused weights into denormal floats, which many CPUs handle slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
