"""How backbones are shaped and trained. Imports without torch."""

import pkgutil
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from clear_hpv_assets.settings import Settings

TRAINING_VERSION = 6
"""Raised whenever the same bags, settings and seed would give another model."""


class TrainingSettings(Settings):
    """The defaults are the paper's, but for early stopping and the sample of tiles."""

    hidden_width: int = Field(
        512, gt=0, multiple_of=8, description="Size of h, the backbone's vector for a tile."
    )
    attention_width: int = Field(256, gt=0, description="Width of the gated attention layer.")
    heads: int = Field(4, gt=0, description="Attention heads of `mhmil`.")
    dropout: float = Field(0.25, ge=0, lt=1, description="Dropout on h and in the attention gate.")
    instance_tiles: int = Field(
        8, gt=0, description="The instance loss takes this many most, and least, attended tiles."
    )
    instance_weight: float = Field(
        0.3, ge=0, lt=1, description="Weight of the instance loss. The bag loss has the rest."
    )
    learning_rate: float = Field(2e-4, gt=0, description="Adam's learning rate.")
    weight_decay: float = Field(1e-5, ge=0, description="Adam's L2 penalty.")
    max_epochs: int = Field(200, gt=0, description="Training stops here at the latest.")
    min_epochs: int = Field(0, ge=0, description="No early stop before this many epochs.")
    plateau_epochs: int = Field(
        60,
        ge=0,
        description="No early stop before this many epochs while the validation loss has stayed "
        "near chance (above 0.5). Rare tissue is often found only after a long plateau.",
    )
    patience: int = Field(10, gt=0, description="Stop after this many epochs without a gain.")
    min_gain: float = Field(
        0.01, ge=0, description="The smallest drop in validation loss that counts as a gain."
    )
    tiles_per_step: PositiveInt | Literal["all"] = Field(
        1024,
        description="Tiles of a slide that one training step sees; `all` trains on whole bags. "
        "Validation, testing and concept discovery always use every tile.",
    )


def backbone_names() -> list[str]:
    """The backbones on offer: the files in `backbones/`."""
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("backbones"))])
    return sorted(module.name for module in modules)
