"""Where tensors live."""

import torch


def best_device() -> torch.device:
    """The first visible CUDA device, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
