"""How fast this machine embeds: a guess, timed with random weights."""

import subprocess
import sys
import time

import numpy as np
import torch
from timm.models import VisionTransformer
from torch import nn

from clear_hpv_assets.errors import DeviceError
from clear_hpv_assets.features.embedding import LoadedEncoder
from clear_hpv_assets.features.networks import build, look_up
from clear_hpv_assets.hardware import cpu_prefers_bfloat16

_SECONDS = 0.5


def tiles_per_second(encoder: str, device: str) -> float:
    """A GPU is timed by a process that ends, since a card in exclusive mode serves only one."""
    if device == "cpu":
        return _time(encoder, device)
    command = [sys.executable, "-W", "ignore", "-m", __name__, encoder, device]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(
            done.stderr.strip()
            or f"The GPU ({device}) crashed the process that tried it. Update PyTorch and the "
            "GPU's driver, or set CLEAR_HPV_DEVICE=cpu."
        )
    return float(done.stdout.split()[-1])


def _time(encoder: str, device: str) -> float:
    network, _ = look_up(encoder)
    module = build(network, "meta")
    timed_share = 1.0
    if type(module) is VisionTransformer:
        # Its blocks are all alike, and the whole of a large one would take minutes on a CPU.
        whole = _count_parameters(module)
        module.blocks = module.blocks[:1]
        timed_share = _count_parameters(module) / whole
        generator = torch.Generator().manual_seed(0)
        for parameter in module.to_empty(device="cpu").parameters():
            parameter.uniform_(-0.05, 0.05, generator=generator)
    else:
        module = build(network, "cpu")

    # Only real weights can pass `load_on_cpu`'s test. Transformers' do, and ResNets' do not.
    is_rounded = device == "cpu" and type(module) is VisionTransformer and cpu_prefers_bfloat16()
    precision = torch.bfloat16 if is_rounded else torch.float32
    loaded = LoadedEncoder(network, module, torch.device(device), precision)
    tiles = np.zeros((loaded.batch_size, network.resize_px, network.resize_px, 3), np.uint8)
    loaded.embed(tiles)
    staged = loaded.stage(tiles)
    start, n_tiles = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _SECONDS:
        n_tiles += len(loaded.start(staged)())
    return timed_share * n_tiles / seconds


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


if __name__ == "__main__":
    try:
        sys.stdout.write(f"\n{_time(*sys.argv[1:])}\n")
    except DeviceError as error:
        sys.exit(str(error))
