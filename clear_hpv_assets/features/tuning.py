"""Rewrite a frozen network so that it gives the same embeddings sooner. Nothing is compiled."""

from itertools import pairwise
from typing import Any

import torch
from timm.layers import Attention
from timm.models import ResNet, VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

_IDLE = (nn.Identity, nn.Dropout)


def tune(module: Any, device: torch.device, precision: torch.dtype) -> nn.Module:
    """Move the module to the device, rewritten in place to run under autocast to `precision`."""
    if isinstance(module, ResNet):
        _fold_batch_norms(module)
    if _ends_in_its_class_token(module):
        module.blocks[-1] = _ClassTokenBlock(module.blocks[-1])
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


def _ends_in_its_class_token(module: Any) -> bool:
    if type(module) is not VisionTransformer or module.global_pool != "token":
        return False
    block = module.blocks[-1]
    if type(block) is not Block or type(block.attn) is not Attention:
        return False
    parts = block.attn.named_children()
    return {name for name, part in parts if type(part) not in _IDLE} == {"qkv", "proj"}


class _ClassTokenBlock(nn.Module):
    """A last block of which only the class token is read, so that patches cost next to nothing."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        normed = block.norm1(tokens)
        with torch.autocast(tokens.device.type, enabled=False):
            heads = _first_token_attends(block.attn, normed.float())
        token = tokens[:, :1] + block.ls1(block.attn.proj(heads))
        return token + block.ls2(block.mlp(block.norm2(token)))


def _first_token_attends(attention: Any, tokens: Tensor) -> Tensor:
    """(B, 1, width). With one query, no token's key or value need be computed.

    The keys' weights move onto the query, and the values' apply after the weighted mean. The keys'
    bias shifts all scores alike, which the softmax undoes.
    """
    qkv, by_head = attention.qkv, (3, attention.num_heads, -1)
    to_query, to_key, to_value = qkv.weight.float().unflatten(0, by_head)
    biases = tokens.new_zeros(qkv.out_features) if qkv.bias is None else qkv.bias.float()
    query_bias, _, value_bias = biases.unflatten(0, by_head)
    query = torch.einsum("bd,hed->bhe", tokens[:, 0], to_query) + query_bias
    scores = torch.einsum("bhe,hed->bhd", query * attention.scale, to_key) @ tokens.mT
    means = scores.softmax(-1) @ tokens
    return (torch.einsum("bhd,hed->bhe", means, to_value) + value_bias).flatten(1)[:, None]
