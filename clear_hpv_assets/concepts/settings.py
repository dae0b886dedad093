"""The `concepts` section of a cohort file."""

import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from clear_hpv_assets.settings import Settings

CONCEPTS_VERSION = 2
"""Raise this whenever the same inputs give other concepts, fractions or classifiers."""

MOST_CONCEPTS = 100
ATLAS = "atlas"
"""The method whose concepts all folds share."""
_LEADING_ORDER = (ATLAS, "aw_h", "evidence_h", "raw_h", "encoder", "dirichlet")


def method_names() -> list[str]:
    """The files in `methods/`, without importing them."""
    folder = Path(__file__).with_name("methods")
    return sorted(module.name for module in pkgutil.iter_modules([str(folder)]))


class ConceptSettings(Settings):
    k: int | Literal["auto"] = Field(
        10,
        description=f"Number of concepts, from 2 to {MOST_CONCEPTS}. `auto` takes the elbow of the "
        "within-cluster sum of squares on each fold's own training set.",
    )
    methods: tuple[str, ...] = Field(
        (ATLAS, "aw_h", "raw_h", "evidence_h"),
        description=f"Ways to discover concepts, out of {', '.join(method_names())}.",
    )

    @field_validator("k", mode="before")
    @classmethod
    def _check_k(cls, k: Any) -> Any:
        if k != "auto" and not (isinstance(k, int) and 2 <= k <= MOST_CONCEPTS):
            raise ValueError(f"use a whole number from 2 to {MOST_CONCEPTS}, or auto, not {k!r}")
        return k

    @field_validator("methods", mode="before")
    @classmethod
    def _accept_one_name(cls, methods: Any) -> Any:
        return (methods,) if isinstance(methods, str) else methods

    @field_validator("methods")
    @classmethod
    def _check_methods(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        known = method_names()
        for method in methods:
            if method not in known:
                raise ValueError(f"there is no method {method!r}; choose from {', '.join(known)}")
        if not methods:
            raise ValueError(f"list at least one of {', '.join(known)}")
        return tuple(dict.fromkeys(methods))


def in_leading_order(methods: Iterable[str]) -> list[str]:
    """The first is the one that the report, `predict`, `name` and the GeoJSON all lead with."""
    rank = {method: place for place, method in enumerate(_LEADING_ORDER)}
    return sorted(methods, key=lambda method: (rank.get(method, len(rank)), method))
