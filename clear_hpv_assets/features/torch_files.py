"""Open a file from `torch.save` without running anything in it."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from clear_hpv_assets.errors import is_a_read_error, is_out_of_memory


def load_tensors(path: Path) -> Any:
    """Its tensors and plain containers, mapped from the file where the format allows.

    None if the file is unreadable or holds any other object.
    """
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # The unpickler has no one error for a damaged file.
        if is_out_of_memory(error) or is_a_read_error(error):
            raise
        return None
