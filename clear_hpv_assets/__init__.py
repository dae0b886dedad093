"""Whole-slide images and labels in, predictions explained by tissue concepts out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clear_hpv_assets.concepts.estimator import ConceptDiscovery
    from clear_hpv_assets.errors import UserError
    from clear_hpv_assets.exported import Model
    from clear_hpv_assets.study import Study

__all__ = ["ConceptDiscovery", "Model", "Study", "UserError"]

_HOMES = {
    "ConceptDiscovery": "concepts.estimator",
    "Model": "exported",
    "Study": "study",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that no submodule pays for the others."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
