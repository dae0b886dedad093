"""Rewrite a frozen network so that it gives the same embeddings sooner. Nothing is compiled."""

from itertools import pairwise
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

_WINOGRAD_MIN_CHANNELS = 128
"""With fewer, moving the data costs as much as the multiplications that are saved."""

# F(4x4, 3x3) of Lavin and Gray 2016, "Fast Algorithms for Convolutional Neural Networks".
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_TRANSFORM = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


def tune(module: nn.Module, device: torch.device, precision: torch.dtype) -> nn.Module:
    """Move the module to the device, rewritten in place to run under autocast to `precision`."""
    if isinstance(module, ResNet):
        _fold_batch_norms(module)
        if device.type == "cpu":
            for name, layer in list(module.named_modules()):
                if _suits_winograd(layer):
                    module.set_submodule(name, WinogradConv(layer))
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


def _suits_winograd(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.stride == layer.dilation == layer.padding == (1, 1)
        and layer.groups == 1
        and layer.bias is not None
        and min(layer.in_channels, layer.out_channels) >= _WINOGRAD_MIN_CHANNELS
    )


class WinogradConv(nn.Module):
    """A padded 3 x 3 convolution with a quarter of the multiplications, in float32.

    The direct one already runs at the processor's peak, so only doing less is faster. Each 4 x 4
    block of output comes from a 6 x 6 block of input, through 36 plain matrix products.
    """

    def __init__(self, conv: Any) -> None:
        super().__init__()
        kernels = _in_both_axes(_KERNEL_TRANSFORM) @ conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.kernels = kernels.view(36, conv.in_channels, conv.out_channels)
        self.bias = conv.bias
        self.input_transform = _in_both_axes(_INPUT_TRANSFORM)
        self.output_transform = _in_both_axes(_OUTPUT_TRANSFORM)

    def forward(self, x: Tensor) -> Tensor:
        n, channels, height, width = x.shape
        x = nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        blocks = x.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        rows, columns = blocks.shape[3:5]
        spectra = (self.input_transform @ blocks.reshape(36, -1)).view(36, -1, channels)
        y = self.output_transform @ (spectra @ self.kernels).view(36, -1)
        y = y.view(4, 4, n, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        y = y.reshape(n, 4 * rows, 4 * columns, -1)[:, :height, :width] + self.bias
        return y.permute(0, 3, 1, 2)


def _in_both_axes(transform: tuple[tuple[float, ...], ...]) -> Tensor:
    matrix = torch.tensor(transform, dtype=torch.float32)
    return torch.kron(matrix, matrix)
