"""Training the `additive` backbone: a fixed number of steps, each on a few tiles of many slides."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.mil.backbones.additive import LINEAR_COLUMNS, Additive
from clear_hpv_assets.mil.bags import as_tensor, gather
from clear_hpv_assets.mil.dropout import SeededDropout
from clear_hpv_assets.mil.objectives import Objective
from clear_hpv_assets.mil.unusual import MixedSampler, Unusualness

SLIDES_PER_STEP = 32
TILES_PER_SLIDE = 32, 128
"""Drawn in a step, from a small bag and from a large one. The pairs below go with these two."""
STEPS = 100, 200
"""Small bags are soon learnt by heart. In large ones, rare tissue takes a while to be found."""
FEATURE_DROPOUT = 0.3, 0.1
MANY_SLIDES_PER_STEP = 96, 48
FEWEST_VISITS = 8
"""A large cohort gets more steps, so that each slide is drawn about this often."""
LEARNING_RATE = 1.3e-3
ATTENTION_RATE = 3 * LEARNING_RATE
"""Attention has to single out rare tiles within those few steps."""
TUNED_WIDTH = 192
"""Adam moves every weight alike, so the projection of wider features takes smaller steps."""
WEIGHT_DECAY = 0.1
SHIFT = 0.7
"""The standard deviation of the multiple of another slide's mean that is added to a slide."""
STEPS_PER_EPOCH = 10
"""Only for the training curve."""
_SAMPLE_TILES = 16_384


def train_in_batches(
    model: Additive, bags: Sequence[np.ndarray], objective: Objective, rng: np.random.Generator
) -> list[float]:
    """Train the initialised model in place, and return its loss curve."""
    device, per_slide = model.device, -(-_SAMPLE_TILES // len(bags))
    samples = [as_tensor(bag[:: -(-len(bag) // per_slide)], device) for bag in bags]
    sample = torch.cat(samples)
    if not sample.isfinite().all():
        raise UserError("The features hold values that are not finite. Extract them again.")
    mean, scale = _standardisation(sample)
    slide_means = torch.stack([(own.mean(0) - mean) * scale for own in samples])
    # Half of a typical bag at most: drawing few tiles keeps the model from learning single slides.
    count = int(np.clip(np.median([len(bag) for bag in bags]) / 2, 8, TILES_PER_SLIDE[1]))
    feature_dropout = float(np.interp(count, TILES_PER_SLIDE, FEATURE_DROPOUT))
    unusualness = Unusualness(sample, mean, scale)
    samplers = [MixedSampler(unusualness.order(bag), count, rng) for bag in bags]
    del samples, sample

    _start_from_mean_pooling(model)
    least_steps = FEWEST_VISITS * len(bags) / SLIDES_PER_STEP
    n_steps = math.ceil(max(least_steps, np.interp(count, TILES_PER_SLIDE, STEPS)))
    per_step = SLIDES_PER_STEP
    if objective.wants_many_slides:
        per_step = int(np.interp(count, TILES_PER_SLIDE, MANY_SLIDES_PER_STEP))
    rates = {
        model.projection: LEARNING_RATE * math.sqrt(TUNED_WIDTH / model.in_features),
        model.gate: ATTENTION_RATE,
        model.scorer: ATTENTION_RATE,
        model.head: LEARNING_RATE,
    }
    groups = [{"params": layer.parameters()} for layer in rates]
    optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [*rates.values()], n_steps)
    dropout, chances = SeededDropout(rng), objective.chances(len(bags))
    losses = []
    for step in range(n_steps):
        slides = rng.choice(len(bags), per_step, p=chances)
        tiles, ranks, log_counts = zip(*(samplers[slide].draw() for slide in slides), strict=True)
        # Slides differ as wholes, by stain and scanner. Moving each as others lie teaches the
        # model to look past that.
        others = slide_means[rng.integers(len(bags), size=len(slides))]
        shifts = as_tensor(rng.normal(0, SHIFT, (len(slides), 1)), device) * others
        kept = dropout(torch.ones_like(shifts), feature_dropout)
        x = gather([bags[s] for s in slides], tiles, scale * kept, (shifts - mean * scale) * kept)
        h = dropout(model.hidden(x), model.settings.dropout)
        scores = model.scores(h)[..., 0]
        # At first a rare tile counts as often as it is drawn, or nothing would be learnt from it.
        weights = scores + min(1, 2 * step / n_steps) * as_tensor(np.stack(log_counts), device)
        evidence = model.tile_margins(h).movedim((0, 1), (-2, -1))
        margins = (weights.softmax(1) * evidence).sum(-1).movedim(-1, 0)
        loss = objective.loss(margins, slides)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        for slide, own, logits in zip(slides, ranks, scores.detach().cpu().numpy(), strict=True):
            samplers[slide].remember(own, logits)
        losses.append(loss.item())

    with torch.no_grad():
        model.projection.weight.mul_(scale)
        model.projection.bias.sub_(model.projection.weight @ mean)
    return [float(part.mean()) for part in np.array_split(losses, n_steps // STEPS_PER_EPOCH)]


def _standardisation(sample: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean, and its factor. A feature that hardly varies is not blown up."""
    variance, mean = torch.var_mean(sample, 0, correction=0)
    return mean, (variance + 0.05 * variance.mean()).rsqrt().nan_to_num(posinf=0)


@torch.no_grad()
def _start_from_mean_pooling(model: Additive) -> None:
    """Even attention, and no evidence. The linear columns start out as plain regressions."""
    for parameter in (*model.scorer.parameters(), *model.head.parameters()):
        parameter.zero_()
    # Larger than torch's own start, so that h is not close to linear in x.
    model.projection.weight.mul_(3)
    model.projection.weight[:LINEAR_COLUMNS] = model.projection.bias[:LINEAR_COLUMNS] = 0
    columns = torch.arange(LINEAR_COLUMNS)
    if model.n_classes == 2:
        model.head.weight[1, columns] = 1 / LINEAR_COLUMNS
    else:
        model.head.weight[columns % model.n_classes, columns] = model.n_classes / LINEAR_COLUMNS
