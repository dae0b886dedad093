"""Scoring a whole slide, and saying which of its tiles the score came from."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.mil.backbone import Backbone, MarginTerms
from clear_hpv_assets.mil.bags import BLOCK_TILES, check_bag


@dataclass(frozen=True)
class SlideOutput:
    margin: float
    """The positive class's logit minus the negative's."""
    probability: float
    h: np.ndarray
    """(N, hidden_width)"""
    attention: np.ndarray
    """(N,) A softmax over the whole slide, times N."""
    attention_logits: np.ndarray
    """(N,) The log of `attention`, up to a constant of the slide."""
    tile_margin: np.ndarray
    """(N,) The margin of a bag that holds that tile alone."""
    margin_terms: MarginTerms | None


@dataclass(frozen=True)
class Contributions:
    by_concept: np.ndarray
    """(k,) In logits; positive values favour the positive class."""
    bias: float | None
    exact: bool
    """If so, `bias + by_concept.sum()` is the margin. If not, each value is what the margin loses
    when that concept's tiles are left out, and there is no bias."""
    margins_without: np.ndarray
    """(k,) The margin when a concept's tiles are left out. A slide with none left has 0."""


@torch.no_grad()
def infer(model: Backbone, bag: np.ndarray, block_tiles: int = BLOCK_TILES) -> SlideOutput:
    """Score a slide from all of its tiles (N, in_features)."""
    check_bag(bag, model.in_features)
    h = model.project_in_blocks(bag, block_tiles)
    pooled = model.pool(h)
    margin = float(pooled.margin)
    if not math.isfinite(margin):
        raise SlideError(
            f"The {model.name} model scores this slide as {margin}. Its features hold values "
            "that are not finite, or far too large: extract them again."
        )
    return SlideOutput(
        margin=margin,
        probability=float(pooled.margin.double().sigmoid()),
        h=h.cpu().numpy(),
        attention=(pooled.attention_logits.double().softmax(0) * len(h)).float().cpu().numpy(),
        attention_logits=pooled.attention_logits.cpu().numpy(),
        tile_margin=_tile_margins(model, h, block_tiles),
        margin_terms=model.margin_terms(h, pooled),
    )


@torch.no_grad()
def project_tiles(model: Backbone, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """h (N, hidden_width) and each tile's own margin (N,), for tiles from any slides."""
    check_bag(tiles, model.in_features)
    h = model.project_in_blocks(tiles)
    return h.cpu().numpy(), _tile_margins(model, h, BLOCK_TILES)


@torch.no_grad()
def slide_margin(model: Backbone, bag: np.ndarray) -> float:
    """The margin of `infer`, without the work for each tile's outputs."""
    check_bag(bag, model.in_features)
    return float(model.pool(model.project_in_blocks(bag)).margin)


@torch.no_grad()
def contributions(
    model: Backbone, bag: np.ndarray, output: SlideOutput, concept: np.ndarray, k: int
) -> Contributions:
    """Split the margin of `output = infer(model, bag)` over the tiles' concepts (N,), in [0, k)."""
    if concept.shape != (len(bag),) or concept.min() < 0 or concept.max() >= k:
        raise ValueError(f"Each of the {len(bag)} tiles needs one concept from 0 to {k - 1}.")
    without, terms = _margins_without(model, output, concept, k), output.margin_terms
    if terms:
        return Contributions(np.bincount(concept, terms.by_tile, k), terms.bias, True, without)
    return Contributions(output.margin - without, None, False, without)


def _margins_without(
    model: Backbone, output: SlideOutput, concept: np.ndarray, k: int
) -> np.ndarray:
    present, terms = np.unique(concept), output.margin_terms
    without = np.full(k, output.margin)
    if len(present) == 1:
        without[present] = 0
    elif terms and terms.branches:
        others = np.arange(k) != present[:, None]
        without[present] = terms.bias
        for attention, values in zip(*terms.branches, strict=True):
            weights = attention + np.finfo(float).tiny
            sums, totals = (np.bincount(concept, each, k) for each in (weights * values, weights))
            without[present] += (others @ sums) / (others @ totals)
    else:
        for each in present:
            rest = torch.from_numpy(output.h[concept != each]).to(model.device)
            without[each] = float(model.pool(rest).margin)
    return without


def _tile_margins(model: Backbone, h: Tensor, block_tiles: int) -> np.ndarray:
    return torch.cat([model.tile_margins(block) for block in h.split(block_tiles)]).cpu().numpy()
