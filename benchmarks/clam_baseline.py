"""Multi-branch CLAM, trained the way its authors' code trains it (Lu et al. 2021).

Every step reads a whole float32 bag from a `.pt` file. Training lasts at least 50 epochs, and then
until 20 have passed without a lower validation loss. Nothing here uses the product's code.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_EPOCHS = 50
PATIENCE = 20
INSTANCE_TILES = 8

Slides = Sequence[tuple[Path, bool]]
"""Each slide's file and label."""


@dataclass(frozen=True)
class Recipe:
    in_features: int
    hidden_width: int = 512
    attention_width: int = 256
    learning_rate: float = 2e-4
    max_epochs: int = 200
    solved_loss: float = 0
    """A validation loss below this ends training: a shortcut for runs that measure only AUC."""


class Network(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        hidden, gate = recipe.hidden_width, recipe.attention_width
        self.embed = nn.Sequential(
            nn.Linear(recipe.in_features, hidden), nn.ReLU(), nn.Dropout(0.25)
        )
        self.content = nn.Sequential(nn.Linear(hidden, gate), nn.Tanh(), nn.Dropout(0.25))
        self.gate = nn.Sequential(nn.Linear(hidden, gate), nn.Sigmoid(), nn.Dropout(0.25))
        self.score = nn.Linear(gate, 2)
        self.heads = nn.ModuleList(nn.Linear(hidden, 1) for _ in range(2))
        self.instance_heads = nn.ModuleList(nn.Linear(hidden, 2) for _ in range(2))

    def forward(self, path: Path) -> tuple[Tensor, Tensor, Tensor]:
        h = self.embed(torch.load(path, weights_only=True))
        attention = self.score(self.content(h) * self.gate(h)).T.softmax(1)
        logits = [head(mean) for head, mean in zip(self.heads, attention @ h, strict=True)]
        return torch.cat(logits), attention, h


class Trainer:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        torch.manual_seed(seed)
        self.recipe = recipe
        self.network = Network(recipe)
        self.adam = torch.optim.Adam(
            self.network.parameters(), recipe.learning_rate, weight_decay=1e-5
        )

    def fit(self, train: Slides, val: Slides) -> int:
        """Train to the end, keep the best epoch, and return the number of epochs."""
        losses: list[float] = []
        while len(losses) < self.recipe.max_epochs:
            losses.append(self.epoch(train, val))
            epochs_since_best = len(losses) - 1 - np.argmin(losses)
            if epochs_since_best == 0:
                best = copy.deepcopy(self.network)
            stalled = len(losses) >= MIN_EPOCHS and epochs_since_best >= PATIENCE
            if stalled or losses[-1] < self.recipe.solved_loss:
                break
        self.network = best
        return len(losses)

    def epoch(self, train: Slides, val: Slides) -> float:
        """Train for one epoch, with the classes drawn evenly, and return the validation loss."""
        labels = torch.tensor([int(label) for _, label in train])
        self.network.train()
        for index in torch.multinomial(1 / labels.bincount()[labels], len(train), True):
            self.adam.zero_grad()
            self._loss(train[index][0], labels[index]).backward()
            self.adam.step()
        truth = torch.tensor([int(label) for _, label in val])
        return F.cross_entropy(self.logits(val), truth).item()

    @torch.no_grad()
    def logits(self, slides: Slides) -> Tensor:
        self.network.eval()
        return torch.stack([self.network(path)[0] for path, _ in slides])

    def _loss(self, path: Path, label: Tensor) -> Tensor:
        logits, attention, h = self.network(path)
        loss = 0.7 * F.cross_entropy(logits, label)
        if count := min(INSTANCE_TILES, len(h) // 2):
            most, least = (
                attention[label].topk(count, largest=top).indices for top in (True, False)
            )
            scores = self.network.instance_heads[label](h[torch.cat([most, least])])
            gaps = scores[:, 1] - scores[:, 0]
            loss = loss + 0.3 * F.softplus(1 - torch.cat([gaps[:count], -gaps[count:]])).mean()
        return loss
