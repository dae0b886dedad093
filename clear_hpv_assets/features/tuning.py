"""Rewrite a frozen network so that it gives the same embeddings sooner. Nothing is compiled."""

from itertools import pairwise

import torch
from timm.models import ResNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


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


def _fold_batch_norms(resnet: ResNet) -> None:
    """In timm's ResNets, a batch norm declared right after a convolution is its only reader."""
    for parent in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
