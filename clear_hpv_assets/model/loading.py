"""From a model file to the model."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.model.card import Card
from clear_hpv_assets.model.ensemble import Ensemble
from clear_hpv_assets.model.file import damaged, fold_folder


def load_ensemble(path: Path, card: Card, parts: Mapping[str, bytes]) -> Ensemble:
    """From what `read_model_file(path)` gave."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in parts.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(content)
        folds = [Path(scratch, fold_folder(fold)) for fold in range(card.n_folds)]
        try:
            return Ensemble.load([(fold, fold, fold) for fold in folds], Path(scratch))
        except (UserError, FileNotFoundError, ValueError, TypeError, LookupError, SafetensorError):
            raise damaged(path, "its folds do not load") from None


def check_encoder(path: Path, card: Card) -> None:
    """A file may name an encoder, but not tell timm how to build one, which could run its code."""
    if card.encoder:
        from clear_hpv_assets.features.networks import look_up

        network, repository = look_up(card.encoder.name)
        stated = card.encoder.model_dump()
        is_ours = all(stated[key] == value for key, value in network.model_dump().items())
        if not is_ours or card.encoder.hub_id not in (None, repository and repository.hub_id):
            raise damaged(path, f"its {card.encoder.name} is not the encoder of that name")
