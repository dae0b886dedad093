"""Gated attention pooling (Ilse et al. 2018), and CLAM's instance loss (Lu et al. 2021)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clear_hpv_assets.mil.backbone import (
    Backbone,
    MarginTerms,
    Pooled,
    cross_entropy,
    log_mean_attention,
)
from clear_hpv_assets.mil.dropout import Dropout, no_dropout
from clear_hpv_assets.mil.margins import margins_of
from clear_hpv_assets.mil.settings import TrainingSettings

BLOCK_TILES = 2048
"""Scored at once. Dropout is drawn by block, so another size would train another model."""


class GatedBackbone(Backbone):
    """Each branch takes an attention-weighted mean of h, and a linear head reads those means.

    A branch's attention logit is w . (tanh(V h) * sigmoid(U h)). The branches share V and U, which
    are stacked in `gate`.
    """

    def __init__(
        self, in_features: int, settings: TrainingSettings, branches: int, n_classes: int = 2
    ) -> None:
        super().__init__(in_features, settings, n_classes)
        self.gate = nn.Linear(settings.hidden_width, 2 * settings.attention_width)
        self.scorer = nn.Linear(settings.attention_width, branches)
        self.head = self.make_head()

    def make_head(self) -> nn.Linear:
        return nn.Linear(self.scorer.out_features * self.settings.hidden_width, self.n_classes)

    def classify(self, means: Tensor) -> Tensor:
        """Logits (classes,) from the branches' means (branches, hidden_width)."""
        return self.head(means.flatten())

    def margin_directions(self) -> Tensor:
        """(branches, hidden_width) The margin's gradient with respect to each branch's mean."""
        return margins_of(self.head.weight.T).unflatten(0, (self.scorer.out_features, -1))

    def shown_attention(self, log_attention: Tensor) -> Tensor:
        """The attention logits (N,) that stand for the whole model."""
        return log_mean_attention(log_attention)

    def pool(
        self, h: Tensor, dropout: Dropout = no_dropout, log_counts: Tensor | None = None
    ) -> Pooled:
        scores = torch.cat([self.scores(block, dropout) for block in h.split(BLOCK_TILES)])
        weights = (scores.T if log_counts is None else scores.T + log_counts).softmax(1)
        log_attention = scores.T.detach().log_softmax(1)
        return Pooled(
            self.classify(weights @ h), self.shown_attention(log_attention), log_attention
        )

    def tile_margins(self, h: Tensor) -> Tensor:
        return h @ self.margin_directions().sum(0) + self._margin_bias()

    def margin_terms(self, h: Tensor, pooled: Pooled) -> MarginTerms:
        attention = pooled.log_attention.double().exp().cpu().numpy()
        values = torch.stack([h @ each for each in self.margin_directions()]).cpu().numpy()
        by_tile = np.einsum("bn,bn...->n...", attention, values)
        bias = self._margin_bias().detach().double().cpu().numpy()[()]
        return MarginTerms(by_tile, bias, (attention, values))

    def _margin_bias(self) -> Tensor:
        return margins_of(self.head.bias)

    def scores(self, h: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        """(..., branches) Each branch's attention logit."""
        content, gate = self.gate(h).chunk(2, dim=-1)
        # CLAM drops out each factor; one mask on their product has the same distribution.
        rate = 1 - (1 - self.settings.dropout) ** 2
        return self.scorer(dropout(content.tanh() * gate.sigmoid(), rate))


class InstanceLossBackbone(GatedBackbone):
    """Also learns to tell a slide's most attended tiles from its least attended ones."""

    def __init__(
        self, in_features: int, settings: TrainingSettings, branches: int, n_classes: int = 2
    ) -> None:
        super().__init__(in_features, settings, branches, n_classes)
        # Two logits for the tiles of a slide of each class.
        self.instance_head = nn.Linear(settings.hidden_width, 2 * n_classes)

    def instance_ranking(self, pooled: Pooled, label: int) -> Tensor:
        """(N,) The attention by which the instance loss picks its tiles."""
        return pooled.attention_logits

    def loss(self, h: Tensor, pooled: Pooled, label: int) -> Tensor:
        weight = self.settings.instance_weight
        bag_loss = (1 - weight) * cross_entropy(pooled, label)
        # No tile may count as both most and least attended.
        count = min(self.settings.instance_tiles, len(h) // 2)
        if count == 0:
            return bag_loss
        ranking = self.instance_ranking(pooled, label)
        extremes = torch.stack([-ranking, ranking]).topk(count).indices.flatten()
        logits = self.instance_head(h.index_select(0, extremes))[:, 2 * label : 2 * label + 2]
        # The smooth top-1 SVM (Berrada et al. 2018) is cross-entropy with 1 added to wrong logits.
        truth = torch.arange(2 * count, device=h.device) // count
        return bag_loss + weight * F.cross_entropy(logits - F.one_hot(truth, 2), truth)
