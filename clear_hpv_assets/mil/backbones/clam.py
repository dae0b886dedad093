"""Multi-branch CLAM (Lu et al. 2021): each class has its own attention branch and linear head."""

import torch
from torch import Tensor, nn

from clear_hpv_assets.mil.backbone import Pooled
from clear_hpv_assets.mil.gated import InstanceLossBackbone
from clear_hpv_assets.mil.settings import TrainingSettings


class Clam(InstanceLossBackbone):
    def __init__(self, in_features: int, settings: TrainingSettings) -> None:
        super().__init__(in_features, settings, branches=2)

    def make_head(self) -> nn.Linear:
        return nn.Linear(self.settings.hidden_width, 2)

    def classify(self, means: Tensor) -> Tensor:
        return (means * self.head.weight).sum(1) + self.head.bias

    def margin_directions(self) -> Tensor:
        return torch.stack([-self.head.weight[0], self.head.weight[1]])

    def shown_attention(self, log_attention: Tensor) -> Tensor:
        return log_attention[1]

    def instance_ranking(self, pooled: Pooled, label: int) -> Tensor:
        return pooled.log_attention[label]


BACKBONE = Clam
