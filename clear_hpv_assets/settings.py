"""The base of every group of settings."""

from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
)

FINGERPRINTING = "fingerprinting"
"""The serialization context in which a later field is left out while it has its default."""

_NETWORK = "architecture arguments resize_px input_px interpolation mean std pooling gpu_precision"
# Format version 1 hashed these whatever their values. Never change this table.
_ALWAYS_HASHED = {
    "Cohort": "name slides features labels tiles encoder backbones training folds folds_by_site "
    "seed concepts outcomes group_by clam_run scored_by ids_are_different_patients "
    "max_failed_share training_labels",
    "ConceptSettings": "k methods",
    "Encoder": f"{_NETWORK} name width weights_sha256 hub_id revision hub_file",
    "EncoderSettings": "name weights",
    "LabelSettings": "positive negative table sheet slide patient label site slide_table",
    "OutcomeSettings": "positive negative column time",
    "TileSettings": "size_px mpp assume_mpp min_tissue drop_ink min_focus",
    "TrainingSettings": "hidden_width attention_width heads dropout instance_tiles instance_weight "
    "learning_rate weight_decay max_epochs min_epochs plateau_epochs patience min_gain "
    "tiles_per_step",
}


class Settings(BaseModel):
    """Immutable, and strict about keys, so that a typo is never a silent default.

    A new field changes no stored fingerprint. So its default must be what happened without it, and
    changing that default later means raising the step's version.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _serialize(self, write: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        values = write(self)
        if info.context == FINGERPRINTING:
            always = _ALWAYS_HASHED.get(type(self).__name__, "").split()
            for name, field in type(self).model_fields.items():
                default = field.get_default(call_default_factory=True)
                if name not in always and getattr(self, name) == default:
                    values.pop(name, None)
        return values
