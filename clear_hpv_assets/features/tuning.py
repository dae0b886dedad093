"""Rewrite a frozen network so that it gives the same embeddings sooner."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from timm.models import ResNet, VisionTransformer
from torch import nn
from torch._dynamo.exc import TorchDynamoException
from torch.nn.utils import fuse_conv_bn_eval

_LEAST_COMPILED_WIDTH = 768
"""A narrower transformer waits for the slide reader as it is."""


def tune(module: nn.Module, device: torch.device, precision: torch.dtype) -> nn.Module:
    """Move the module to the device, rewritten in place to run under autocast to `precision`."""
    if isinstance(module, ResNet):
        _fold_batch_norms(module)
    for layer in module.modules():
        if type(layer) in (nn.Linear, nn.Conv2d):
            # Autocast would convert them again for every batch. Norms and sums stay float32.
            layer.to(precision)
        if type(layer) is nn.Conv2d:
            layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)
    return module.to(device)


def compile_blocks(module: nn.Module, try_out: Callable[[], object]) -> bool:
    """Compile a large transformer for batches of one size, and say whether that was done.

    On a GPU that takes seconds, and saves a fifth of the time. It needs a C compiler.
    """
    if type(module) is not VisionTransformer or module.embed_dim < _LEAST_COMPILED_WIDTH:
        return False
    blocks = module.blocks
    compiled: list[Any] = [torch.compile(block, dynamic=False) for block in blocks]
    module.blocks = nn.Sequential(*compiled)
    try:
        try_out()
    except TorchDynamoException:
        module.blocks = blocks
    return module.blocks is not blocks


def _fold_batch_norms(resnet: ResNet) -> None:
    """In timm's ResNets, a batch norm declared right after a convolution is its only reader."""
    for parent in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
