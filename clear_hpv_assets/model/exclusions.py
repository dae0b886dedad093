"""Leaving an excluded concept's tiles out of any slide.

The models that follow have another atlas. So an exclusion keeps the atlas and the backbones that
defined its concept, and finds the very tiles that their maps showed.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.torch
import torch

from clear_hpv_assets.concepts.methods import atlas
from clear_hpv_assets.errors import SlideError, listing
from clear_hpv_assets.mil import weights
from clear_hpv_assets.mil.backbone import Backbone
from clear_hpv_assets.mil.inference import project_tiles
from clear_hpv_assets.model.card import Exclusion


@dataclass(frozen=True)
class FrozenAtlas:
    concepts: atlas.Model
    backbones: Sequence[Backbone]
    """By fold."""

    def to_bytes(self) -> bytes:
        """One safetensors file."""
        arrays = self.concepts.to_arrays().items()
        tensors = {f"atlas/{key}": torch.tensor(array) for key, array in arrays}
        for fold, model in enumerate(self.backbones):
            tensors |= {f"{fold}/{key}": value for key, value in model.state_dict().items()}
        recipes = json.dumps(list(map(weights.recipe_of, self.backbones)))
        return safetensors.torch.save(tensors, {"backbones": recipes})

    @classmethod
    def load(cls, path: Path) -> Self:
        with safetensors.safe_open(path, framework="pt") as file:
            recipes = json.loads(file.metadata()["backbones"])
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for name, tensor in safetensors.torch.load_file(path).items():
            part, _, key = name.partition("/")
            parts.setdefault(part, {})[key] = tensor
        return cls(
            atlas.Model.from_arrays({key: each.numpy() for key, each in parts["atlas"].items()}),
            [weights.rebuild(recipe, parts[str(fold)]) for fold, recipe in enumerate(recipes)],
        )

    def place(self, bag: np.ndarray, cells: np.ndarray | None, fold: int | None) -> np.ndarray:
        """(N,) by the evidence of the fold that held the slide out, or else of all folds."""
        models = self.backbones if fold is None else [self.backbones[fold]]
        evidence = np.mean([project_tiles(model, bag)[1] for model in models], axis=0)
        return self.concepts.concepts(atlas.Patch.whole(bag, cells), evidence)


def without_excluded(
    bag: np.ndarray,
    cells: np.ndarray | None,
    exclusions: Sequence[Exclusion],
    load: Callable[[str], FrozenAtlas],
    known_as: Sequence[str] = (),
) -> np.ndarray:
    """The numbers of the tiles that stay. Each atlas was made from what the earlier ones left."""
    kept = np.arange(len(bag))
    for file, group in groupby(exclusions, lambda each: each.file):
        own = list(group)
        tiles = bag if len(kept) == len(bag) else bag[kept]
        places = None if cells is None else cells[kept]
        concept = load(file).place(tiles, places, own[0].fold_of(known_as))
        kept = kept[~np.isin(concept, [each.concept for each in own])]
        if not len(kept):
            raise SlideError(
                f"None of its tiles is left without the excluded {listing(e.title for e in own)}. "
                "Check the slide."
            )
    return kept


def kept_part(
    tiles: tuple[np.ndarray, np.ndarray | None], exclusions: Sequence[Exclusion], folder: Path
) -> tuple[np.ndarray, np.ndarray | None]:
    """Of a bag and its cells, where the exclusions' files lie in `folder`."""
    bag, cells = tiles
    if not exclusions:
        return tiles
    kept = without_excluded(bag, cells, exclusions, lambda file: FrozenAtlas.load(folder / file))
    return bag[kept], None if cells is None else cells[kept]
