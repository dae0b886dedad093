"""One file for each method, named as in the cohort file and holding a `Model` class."""

from collections.abc import Mapping
from importlib import import_module

import numpy as np

from clear_hpv_assets.concepts.model import ConceptModel
from clear_hpv_assets.concepts.settings import method_names
from clear_hpv_assets.errors import UserError


def model_class(method: str) -> type[ConceptModel]:
    if method not in method_names():
        raise UserError(f"There is no method {method!r}. Choose from {', '.join(method_names())}.")
    return import_module(f"{__name__}.{method}").Model


def restore(method: str, arrays: Mapping[str, np.ndarray]) -> ConceptModel:
    """The model whose `to_arrays` gave these arrays."""
    return model_class(method).from_arrays(arrays)
